"""This module sets up a project's own referees, and the probes that they or the site measure."""

from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.work import TAB
from barnraise_web.accounts.models import Device, User
from barnraise_web.infra import jobs
from barnraise_web.projects.models import Project, Role
from barnraise_web.projects.oversight import add_probe, log
from barnraise_web.projects.selectors import people_of, require_role
from barnraise_web.runs.models import Version

_PAST_CHECKPOINTS = 60


def possible_referees(user: User, project: Project) -> QuerySet[Device]:
    own = Q(owner=user, owner__in=people_of(project)) & ~Q(kind=TAB)
    devices = Device.objects.filter(own | Q(pk__in=project.referees.values("device")))
    return devices.filter(revoked_at=None).select_related("owner").order_by("-created_at")


@transaction.atomic
def name_referee(user: User, project: Project, device_id: UUID, named: bool) -> None:
    """Name a device as one of the project's referees, or stop naming it.

    An admin can name only their own devices, but can stop naming anyone's.
    """
    require_role(user, project, Role.ADMIN)
    if not (device := possible_referees(user, project).filter(pk=device_id).first()):
        raise RefusedError(Code.NOT_FOUND, "You have no such device that can be a referee.")
    if named and project.referees.get_or_create(device=device)[1]:
        log(user, f"Named {device} as the project's own device.", project)
    elif not named and project.referees.filter(device=device).delete()[0]:
        log(user, f"Stopped naming {device} as the project's own device.", project)


@transaction.atomic
def track_probe(user: User, project: Project, prompt: str, text: str) -> None:
    """Add a probe, and have it measured from now on and on the project's newest checkpoints."""
    add_probe(user, project, prompt, text)
    checkpoints = Version.objects.filter(run__project=project, checkpoint=True).order_by("-pk")
    for version_id, run_id in checkpoints.values_list("pk", "run")[:_PAST_CHECKPOINTS]:
        jobs.enqueue("evaluate", version_id, run_id)
