"""Answering a device that asks for work."""

import logging

from django.db.models import Count, F
from django.utils import timezone

from barnraise.coordination.leases import Denial
from barnraise.coordination.matching import Candidate, choose_run
from barnraise.coordination.versions import catches_up_first
from barnraise.protocol import work
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import PROTOCOL_VERSION
from barnraise.protocol.resources import RunState
from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import PUBLIC
from barnraise_web.runs.models import Participant, Run
from barnraise_web.runs.selectors.progress import failing_participants, present_participants
from barnraise_web.runs.selectors.versions import route_to_head
from barnraise_web.runs.services.leases import lease_for, release_lease, upcoming_for
from barnraise_web.runs.services.locking import announce, locked

# The socket wakes a device as soon as there is news, so these matter only when that is lost.
_ASK_AGAIN_SECONDS = 2.0
_IDLE_SECONDS = 15.0

logger = logging.getLogger(__name__)


def request_work(device: Device, request: work.WorkRequest) -> work.Assignment | work.Wait:
    """By asking, a device says that it has nothing to hand in. Asking twice is harmless."""
    if request.protocol < PROTOCOL_VERSION:
        raise RefusedError(
            Code.OLD_AGENT,
            "This agent is too old for the site. Install it again with the line on /contribute/.",
        )
    if request.failed_run is not None:
        failed = device.participations.filter(run=request.failed_run)
        failed.update(failures=F("failures") + 1, failed_at=timezone.now())
    participant = device.participations.exclude(stage=Participant.Stage.LEFT).first()
    current = participant.run_id if participant else None
    choice = choose_run(_candidates(device), current, request.hardware)
    if isinstance(choice, Denial):
        presence.arrive(device, request.hardware)
        if participant and participant.run.state == RunState.PAUSED:
            release_lease(device)
            choice = Denial(f"the run {participant.run.name} is paused")
        else:
            leave(device)
        return work.Wait(reason=choice.reason, seconds=_IDLE_SECONDS, idle=True)

    if choice.run != current:
        leave(device)
    with locked(choice.run) as run:
        presence.arrive(device, request.hardware)
        if run.state != RunState.RUNNING:
            return work.Wait(reason=f"the run {run.name} is {run.state}", seconds=0)
        return _assign(run, device, request)


def leave(device: Device) -> None:
    """Take a device out of its run, and take its lease back."""
    for participant in device.participations.exclude(stage=Participant.Stage.LEFT):
        with locked(participant.run_id) as run:
            release_lease(device)
            _set_stage(run, participant, Participant.Stage.LEFT)


def note_departure(device: Device) -> None:
    """Stop waiting for a device. It keeps its place and its lease, in case it comes back."""
    presence.depart(device)
    for participant in device.participations.exclude(stage=Participant.Stage.LEFT):
        announce(participant.run)


def _candidates(device: Device) -> list[Candidate]:
    others = present_participants().exclude(device=device)
    counts = dict(others.values_list("run_id").annotate(Count("pk")))
    failing = set(failing_participants().filter(device=device).values_list("run_id", flat=True))
    runs = Run.objects.filter(state=RunState.RUNNING, project__in=Project.objects.filter(PUBLIC))
    return [Candidate(run.pk, run.plan, counts.get(run.pk, 0), run.pk in failing) for run in runs]


def _assign(run: Run, device: Device, request: work.WorkRequest) -> work.Assignment | work.Wait:
    participant, joined = run.participants.get_or_create(device=device)
    if joined:
        announce(run)
    held = _sound_version(run, participant, request.replica)
    route = route_to_head(run, held)
    if catches_up_first(held, route, run.plan.traits.pacing):
        # No round counts on a device until it has caught up, however long that takes.
        release_lease(device)
        _set_stage(run, participant, Participant.Stage.CATCHING_UP)
        return work.Assignment(run=_brief(run), route=route, lease=None)

    _set_stage(run, participant, Participant.Stage.READY)
    if route and request.head_start:  # It trains on during the download, and then says how far.
        return work.Assignment(run=_brief(run), route=route, lease=None)
    answer = lease_for(run, device, request.head_start)
    if isinstance(answer, work.Lease):
        upcoming = upcoming_for(run, answer)
        return work.Assignment(run=_brief(run), route=route, lease=answer, upcoming=upcoming)
    if route:
        return work.Assignment(run=_brief(run), route=route, lease=None)
    return work.Wait(reason=answer.reason, seconds=_ASK_AGAIN_SECONDS)


def _sound_version(
    run: Run, participant: Participant, replica: work.ReplicaState | None
) -> int | None:
    """The version that the device holds, unless its hash is not the site's."""
    if not replica or replica.run != run.pk:
        return None
    if run.versions.filter(number=replica.version.number, hash=replica.version.hash).exists():
        return replica.version.number
    logger.warning(
        "Device %s differs from run %d, and gets a checkpoint", participant.device_id, run.pk
    )
    run.participants.filter(pk=participant.pk).update(mends=F("mends") + 1)
    return None


def _set_stage(run: Run, participant: Participant, stage: Participant.Stage) -> None:
    if participant.stage != stage:
        run.participants.filter(pk=participant.pk).update(stage=stage)
        announce(run)


def _brief(run: Run) -> work.RunBrief:
    return work.RunBrief(
        id=run.pk,
        name=run.name,
        project=run.project.name,
        architecture=run.plan.architecture,
        context=run.plan.context,
        method=run.plan.method.name,
        progress=run.progress,
    )
