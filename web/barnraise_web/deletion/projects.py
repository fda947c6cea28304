"""This module deletes a run or a project for good.

The run or project vanishes at once, and jobs then remove what it had.
"""

import uuid
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.cache import cache
from django.db import models, transaction
from django.db.models import Q, QuerySet
from django.db.models.deletion import get_candidate_relations_to_delete
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import RunState
from barnraise_web.accounts.models import User
from barnraise_web.audits.models import Audit, Inspection, Verdict
from barnraise_web.audits.services.searches import drop_audits
from barnraise_web.coordinator.access_changes import send_away
from barnraise_web.credit import scoring, spending
from barnraise_web.credit import services as credit
from barnraise_web.credit.models import Award
from barnraise_web.inference.experts import services as experts
from barnraise_web.inference.serving.paying import return_deposits
from barnraise_web.infra import events, identity, jobs
from barnraise_web.infra.blobs import Store
from barnraise_web.projects.models import DeletedStore, Project, Role
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_role
from barnraise_web.runs.models import Participant, Run
from barnraise_web.runs.paths.selectors import refuse_a_path
from barnraise_web.runs.services import lifecycle, oversight
from barnraise_web.runs.services.locking import locked

_BUCKET_LOOK_SECONDS = 300
_WATCHED_FOR = timedelta(days=2)
"""A deleted store is watched for this long, which outlasts any job or upload under way."""


def delete_run(user: User, run_id: int) -> None:
    with locked(run_id) as run:
        require_may_delete(user, run)
        log(user, f"Deleted run {run.pk}.", run.project)
        _purge_run(run)


def require_may_delete(user: User, run: Run) -> None:
    require_role(user, run.project, Role.ADMIN if run.started_at else Role.EDITOR)
    if not run.ended_at and run.state != RunState.READY:
        raise RefusedError(Code.WRONG_STATE, f"The run is {run.state}. Cancel it first.")
    refuse_a_path(run, "delete")
    own = run.family
    if heir := Run.objects.filter(
        Q(forked_from__run__in=own) | Q(blended_from__run__in=own)
    ).first():
        raise RefusedError(Code.WRONG_STATE, f"Run {heir.pk} came from it. Delete that first.")
    if Audit.objects.awaited().filter(run__in=own).exists():
        raise RefusedError(Code.WRONG_STATE, "Some of its work is being audited. Try again later.")


@transaction.atomic
def delete_project(user: User, project: Project, confirmation: str) -> None:
    require_role(user, project, Role.OWNER)
    if confirmation.strip() != project.path:
        raise RefusedError(Code.INVALID, f"Nothing was deleted. To confirm, give {project.path}.")
    for run in project.runs.all():
        with suppress(RefusedError):  # It has ended, or has no more work to hand out.
            lifecycle.command(user, run.pk, "cancel")
        events.changed(events.run_group(run.pk))
    send_away(Participant.objects.filter(run__project=project))
    _end_audits(project)
    for rows in (project.invitations, project.webhooks, project.subscriptions):
        rows.all().delete()
    Project.objects.filter(pk=project.pk).update(
        deleted_at=timezone.now(),
        slug=uuid.uuid4().hex,  # Its address is free at once.
        name="A deleted project",
        description="",
        sealed_hub_token="",
    )
    log(user, f"Deleted project {project.pk}.")
    jobs.enqueue("purge", project.pk)


def _end_audits(project: Project) -> None:
    audits = Audit.objects.filter(run__project=project, closed_at=None)
    if (
        Audit.objects.awaited()
        .filter(run__project=project, author__owner=project.owner_id)
        .exists()
    ):
        # Or an owner could hand in false work, and delete the evidence before it is judged.
        own = Award.objects.filter(run__project=project, balance__account=project.owner_id)
        credit.void(own.filter(settled=False))
    drop_audits(audits)
    Inspection.objects.filter(run__project=project).update(state=Inspection.State.ENDED)


@jobs.handler("purge", at_once=1)
def purge(project_id: str) -> None:
    """Erase a deleted project one run at a time, so that the database is never locked for long.

    The newest run goes first, so a fork goes before the run that it came from.
    """
    project = Project.objects.get(pk=project_id, deleted_at__isnull=False)
    while True:
        with jobs.erasing(), transaction.atomic():
            if not (run := project.runs.order_by("pk").last()):
                scoring.drop_project(project.pk)
                _erase(Project.objects.filter(pk=project.pk))
                _condemn(project.store)
                return
            _purge_run(run)


def _purge_run(run: Run) -> None:
    oversight.bequeath(run)
    for path in run.parts:
        _purge_run(path)
    drop_audits(run.audits.all())  # Any that an update's screening has opened since.
    credit.settle(Award.objects.filter(run=run))
    spending.return_unused(Run.objects.filter(pk=run.pk))
    return_deposits(run.pk)
    experts.take_out(run)
    _erase(Verdict.objects.filter(audit__run=run).exclude(project=None, bans=True))
    _erase(Run.objects.filter(pk=run.pk))
    _condemn(run.store)


def _erase(rows: QuerySet[Any]) -> None:
    """Delete the rows, and whatever depends on them in any app.

    Django's own `delete` loads every row, and gives up at the foreign keys that protect a run's
    history. Here such a key is cleared if it can be, and otherwise its row is deleted too.
    """
    if not rows.exists():
        return
    relation: Any
    for relation in get_candidate_relations_to_delete(rows.model._meta):
        link = relation.field
        dependants = link.model._base_manager.filter(**{f"{link.name}__in": rows})
        if link.null and relation.on_delete is not models.CASCADE:
            dependants.update(**{link.name: None})
        else:
            _erase(dependants)
    rows._raw_delete(rows.db)


def _condemn(store: Store) -> None:
    DeletedStore.objects.get_or_create(name=store.name)
    jobs.enqueue("clear", store.name)


@jobs.handler("clear", at_once=1)
def clear(name: str) -> None:
    identity.require_own_storage()
    store = Store(name)
    store.clear()
    if not store.is_empty():
        raise OSError(f"The store {name} could not be cleared")


def keep_stores_empty() -> None:
    if settings.S3_ENDPOINT and not cache.add("deleted-stores-seen", True, _BUCKET_LOOK_SECONDS):
        return
    for deleted in DeletedStore.objects.all():
        if not Store(deleted.name).is_empty():
            jobs.enqueue("clear", deleted.name)
        elif timezone.now() - deleted.created_at > _WATCHED_FOR:
            deleted.delete()
