"""This module imports files from their addresses, in the background."""

import logging
from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from barnraise.data.remote import check_address
from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import User
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import StorageAwayError
from barnraise_web.infra.rates import Rate
from barnraise_web.projects.datasets.models import Import
from barnraise_web.projects.datasets.services import fetch_file, require_place
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import require_manager, require_may_add

MAX_UNDER_WAY = 20
KEPT_FOR = timedelta(days=7)
_RATE = Rate("imports", 200, 3_600)

logger = logging.getLogger(__name__)


@transaction.atomic
def begin_import(user: User, project: Project, address: str) -> Import:
    """Queue the import of an address, and return the import.

    An address that is under way is not fetched twice, and one that failed is tried again.
    """
    require_may_add(user, project)
    check_address(address := address.strip())
    under_way = project.imports.filter(file=None, problem="")
    if same := under_way.filter(address=address).first():
        return same
    require_place(project)
    if under_way.count() >= MAX_UNDER_WAY:
        raise RefusedError(
            Code.TOO_LARGE, f"A project can have {MAX_UNDER_WAY} imports under way. Wait for one."
        )
    _RATE.spend(user.pk)
    project.imports.filter(address=address, file=None).delete()
    begun = project.imports.create(address=address)
    jobs.enqueue("import", begun.pk)
    return begun


def dismiss_import(user: User, project: Project, import_id: UUID) -> None:
    """Take a failed import off the project's list."""
    require_manager(user, project)
    project.imports.filter(pk=import_id).exclude(problem="").delete()


def expire_imports() -> None:
    ended = Import.objects.exclude(file=None, problem="")
    ended.filter(created_at__lt=timezone.now() - KEPT_FOR).delete()


@jobs.handler("import", at_once=2)
def run_import(import_id: str) -> None:
    row = Import.objects.filter(pk=import_id, file=None, problem="")
    if not (wanted := row.select_related("project").first()):
        return
    try:
        row.update(file=fetch_file(wanted.project, wanted.address))
    except RefusedError as refusal:
        row.update(problem=refusal.reason)
    except StorageAwayError:
        raise
    except Exception:  # Trying again and again would fetch it again and again.
        logger.exception("The import %s failed", import_id)
        row.update(problem="The site failed at this import. Try again, or tell the operator.")
