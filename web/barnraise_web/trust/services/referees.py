"""A project's own devices, and the probes that they or the site measure."""

from uuid import UUID

from django.db import transaction

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import User
from barnraise_web.infra import jobs
from barnraise_web.projects.models import Project
from barnraise_web.projects.oversight import add_probe, log
from barnraise_web.projects.selectors import require_manager
from barnraise_web.runs.models import Version

_PAST_CHECKPOINTS = 60


@transaction.atomic
def name_referee(user: User, project: Project, device_id: UUID, named: bool) -> None:
    require_manager(user, project)
    if not (device := project.owner.devices.filter(pk=device_id).first()):
        raise RefusedError(Code.NOT_FOUND, "The project's owner has no such device.")
    if named and project.referees.get_or_create(device=device)[1]:
        log(user, f"Named {device} as the project's own device.", project)
    elif not named and project.referees.filter(device=device).delete()[0]:
        log(user, f"Stopped naming {device} as the project's own device.", project)


@transaction.atomic
def track_probe(user: User, project: Project, prompt: str, text: str) -> None:
    """From now on, and on the project's newest checkpoints."""
    add_probe(user, project, prompt, text)
    checkpoints = Version.objects.filter(run__project=project, checkpoint=True).order_by("-pk")
    for version_id in checkpoints.values_list("pk", flat=True)[:_PAST_CHECKPOINTS]:
        jobs.enqueue("evaluate", version_id)
