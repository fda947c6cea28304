"""Answering a device that asks for work."""

import logging
import uuid
from datetime import timedelta

from django.db.models import Count, F
from django.utils import timezone

from barnraise.coordination import schedule
from barnraise.coordination.leases import Denial, Grant, Progress, size_lease
from barnraise.coordination.matching import Candidate, choose_run
from barnraise.coordination.states import LeaseState, RoundState
from barnraise.coordination.versions import MAX_PATCHES_IN_A_LEASE
from barnraise.protocol import methods, work
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import PROTOCOL_VERSION
from barnraise.protocol.messages import Blob
from barnraise.protocol.resources import RunState
from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import PUBLIC
from barnraise_web.runs.models import Lease, Participant, Round, Run
from barnraise_web.runs.selectors.progress import (
    failing_participants,
    newest_round,
    pending_leases,
    present_in,
    present_participants,
)
from barnraise_web.runs.selectors.versions import route_to_head
from barnraise_web.runs.services.locking import announce, locked, shift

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
    choice = choose_run(_candidates(device), current, request.hardware.memory_bytes)
    if isinstance(choice, Denial):
        presence.arrive(device, request.hardware)
        if participant and participant.run.state == RunState.PAUSED:
            _release_lease(device)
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
        return _assign(run, device, request.replica)


def leave(device: Device) -> None:
    """Take a device out of its run, and take its lease back."""
    for participant in device.participations.exclude(stage=Participant.Stage.LEFT):
        with locked(participant.run_id) as run:
            _release_lease(device)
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


def _assign(
    run: Run, device: Device, replica: work.ReplicaState | None
) -> work.Assignment | work.Wait:
    participant, joined = run.participants.get_or_create(device=device)
    if joined:
        announce(run)
    route = route_to_head(run, _sound_version(run, participant, replica))
    if len(route) > MAX_PATCHES_IN_A_LEASE or (route and route[0].kind == "checkpoint"):
        # No round counts on a device until it has caught up, however long that takes.
        _release_lease(device)
        _set_stage(run, participant, Participant.Stage.CATCHING_UP)
        return work.Assignment(run=_brief(run), route=route, lease=None)

    _set_stage(run, participant, Participant.Stage.READY)
    answer = _lease_for(run, device)
    if isinstance(answer, work.Lease):
        return work.Assignment(run=_brief(run), route=route, lease=answer)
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


def _lease_for(run: Run, device: Device) -> work.Lease | Denial:
    current, now = newest_round(run), timezone.now()
    held = current.leases.filter(device=device, state=LeaseState.ISSUED, overdue_at__gt=now).first()
    if held and current.state == RoundState.OPEN:
        return held.terms
    _release_lease(device)
    if current.state != RoundState.OPEN:
        return Denial(f"the site is merging round {current.number}")

    ready = present_in(run).filter(stage=Participant.Stage.READY)
    speeds = {str(name): speed for name, speed in ready.values_list("device", "steps_per_second")}
    progress = Progress(run.plan, run.newest.number, run.steps_left)
    grant = size_lease(
        str(device.pk), speeds, pending_leases(run, current), progress, now.timestamp()
    )
    return grant if isinstance(grant, Denial) else _issue(run, current, device, grant).terms


def _issue(run: Run, current: Round, device: Device, grant: Grant) -> Lease:
    plan, head, now = run.plan, run.newest, timezone.now()
    shards = [
        schedule.Shard(Blob(hash=shard.hash, size=shard.size), shard.rows)
        for shard in run.shards.filter(held_out=False)
    ]
    place = schedule.Place(current.number, head.name, head.steps, head.sequential_steps, run.cursor)
    terms = schedule.write_lease(uuid.uuid4(), plan, shards, place, grant)
    run.cursor += grant.steps * plan.batch
    run.save(update_fields=["cursor"])
    announce(run)
    expected = grant.expected_seconds
    return run.leases.create(
        id=terms.id,
        round=current,
        device=device,
        terms_data=terms.model_dump(mode="json"),
        issued_at=now,
        expected_at=None if expected is None else now + timedelta(seconds=expected),
        overdue_at=now + timedelta(seconds=grant.overdue_seconds),
        expires_at=now + timedelta(seconds=grant.valid_seconds),
    )


def _release_lease(device: Device) -> None:
    """A device that did not hand in is measured afresh, so that no round leans on it meanwhile."""
    for lease in device.leases.filter(state=LeaseState.ISSUED):
        with locked(lease.run_id) as run:
            lease.refresh_from_db(fields=["state"])
            if lease.state == LeaseState.ISSUED:
                shift(lease, LeaseState.RELEASED)
                run.participants.filter(device=device).update(steps_per_second=None)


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
        patch_codec=methods.PATCH_CODEC,
        progress=run.progress,
    )
