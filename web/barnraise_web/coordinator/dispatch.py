"""This module answers a device that asks for work."""

import logging
import random
from collections.abc import Callable, Collection

from django.conf import settings
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from barnraise.coordination import seats
from barnraise.coordination.leases import Denial
from barnraise.coordination.matching import why_it_does_not_fit
from barnraise.coordination.versions import catches_up_first
from barnraise.protocol import work
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import PROTOCOL_VERSION
from barnraise.protocol.resources import RunState
from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.tabs import require_tab_allowed
from barnraise_web.audits.models import Verdict
from barnraise_web.audits.selectors import bans_on
from barnraise_web.audits.services import idling, inquiries, inspections
from barnraise_web.coordinator.run_choice import picked, place
from barnraise_web.devices.peers.members import ENOUGH_TO_SHARE, linkable, usable
from barnraise_web.devices.peers.tracker import worth_keeping
from barnraise_web.inference.serving import hosting
from barnraise_web.infra import events
from barnraise_web.runs.models import Participant, Run
from barnraise_web.runs.selectors.access import runs_open_to
from barnraise_web.runs.selectors.demands import why_it_stands_still
from barnraise_web.runs.selectors.lineage import stops_in_force
from barnraise_web.runs.selectors.progress import present_participants, round_seconds
from barnraise_web.runs.selectors.versions import route_to_head
from barnraise_web.runs.services.leases import lease_for, release_lease
from barnraise_web.runs.services.locking import announce, locked
from barnraise_web.runs.services.seats import claim_turn, take_seat
from barnraise_web.runs.splitting import arranging, pipelines

# The socket wakes a device as soon as there is news, so this matters only when that is lost.
_IDLE_SECONDS = 15.0

_Assign = Callable[[Run, Participant, Device, work.WorkRequest], work.Answer]

logger = logging.getLogger(__name__)


def request_work(device: Device, request: work.WorkRequest) -> work.Answer:
    """Return the device's next piece of work, or tell it to wait.

    By asking, a device says that it has nothing to hand in. Asking twice is harmless.
    """
    _admit(device, request)
    bans = list(bans_on(device))
    if ban := next((ban for ban in bans if not ban.project_id), None):
        leave(device)
        raise RefusedError(Code.BANNED, _ban_notice(ban))
    presence.arrive(device, request.hardware, usable(request.peers))
    if device.peers == "none":
        request = request.model_copy(update={"stage": None})
    stops = stops_in_force()
    if stop := stops.site:
        pipelines.resume(device, None)
        release_lease(device)
        reason = f"the operator has stopped the site: {stop.reason.rstrip('.')}"
        return work.Wait(reason=reason, seconds=_IDLE_SECONDS, idle=True)
    stopped = list(stops.runs)
    if request.failed_run is not None:
        failed = device.participations.filter(run=request.failed_run)
        failed.update(failures=F("failures") + 1, failed_at=timezone.now())
    if inspection := _next_inspection(device, request, stopped):
        return inspection
    if (
        not request.hardware.is_tab
        and device.hands.filter(Q(done=False) | Q(summoned=True)).exists()
    ):
        halted = device.hands.filter(done=False, lease__run__in=stopped).exists()
        offer = None if bans or halted else request.stage
        if duty := pipelines.resume(device, offer) or inquiries.summons_for(device):
            return duty
    allowed = runs_open_to(device.owner_id).exclude(pk__in=stopped)
    allowed = allowed.exclude(project__in=[ban.project_id for ban in bans])
    answer = _work_of_a_run(device, request, bans, allowed)
    is_idle = isinstance(answer, work.Wait) and answer.idle and not answer.ended
    if is_idle and not request.hardware.is_tab:  # A tab holds the graph of one run.
        return _audit_while_idle(device, request, picked(allowed, request.allowance)) or answer
    return answer


def _work_of_a_run(
    device: Device, request: work.WorkRequest, bans: list[Verdict], allowed: QuerySet[Run]
) -> work.Answer:
    """Return work for the device in one of the allowed runs, or tell it to wait.

    Training a whole model comes first, then training a part, and then serving.
    """
    participant = device.participations.exclude(stage=Participant.Stage.LEFT).first()
    current = participant.run_id if participant else None
    runs = allowed.filter(state=RunState.RUNNING, path_count=0)
    choice = place(device, request, runs, current)
    if not isinstance(choice, Denial):
        return _work_in(choice.run, device, request, _assign, is_new=choice.run != current)
    if request.stage and (
        split := pipelines.run_for(device, request, picked(runs, request.allowance))
    ):
        return _work_in(split, device, request, pipelines.assign, is_new=split != current)
    serving = hosting.work_for(device, request, picked(allowed, request.allowance))
    if not serving and participant and participant.run.state == RunState.PAUSED:
        release_lease(device)
        return _idle(device, request, f"the run {participant.run.name} is paused")
    _leave_runs(device)
    if serving:
        return serving
    arranging.drop_stage(device)
    reason = f"{choice.reason}. {_ban_notice(bans[0])}" if bans else choice.reason
    return _idle(device, request, reason)


def leave(device: Device) -> None:
    """Take a device out of its run, and take its lease and its stage back."""
    pipelines.resume(device, None)
    _leave_runs(device)
    arranging.drop_stage(device)


def _leave_runs(device: Device) -> None:
    for participant in device.participations.exclude(stage=Participant.Stage.LEFT):
        with locked(participant.run_id) as run:
            release_lease(device)
            _set_stage(run, participant, Participant.Stage.LEFT)
    release_lease(device)  # Of a run that has given its seat away.


def note_departure(device: Device) -> None:
    """Stop waiting for a device. It keeps its place and its lease, in case it comes back."""
    presence.depart(device)
    places = device.participations.exclude(stage=Participant.Stage.LEFT)
    for run_id in places.values_list("run", flat=True):
        events.changed(events.run_group(run_id))


def step_out(device: Device) -> None:
    """Take a device that pauses or stops out of its run, and pass its inspections to others."""
    presence.rest(device)
    leave(device)
    for inspection in inspections.waiting().filter(device=device):
        inspections.take_back(inspection)


def _admit(device: Device, request: work.WorkRequest) -> None:
    if request.protocol < PROTOCOL_VERSION:
        raise RefusedError(
            Code.OLD_AGENT, "This agent is too old for the site. Run `barnraise update`."
        )
    try:
        require_tab_allowed(device, request.hardware)
    except RefusedError:
        leave(device)
        raise


def _idle(device: Device, request: work.WorkRequest, reason: str) -> work.Wait:
    """Tell the device to wait.

    A device that is set to help only one run hears what became of that run.
    """
    run = runs_open_to(device.owner_id).filter(pk=request.allowance.run or 0).first()
    if run and (standstill := why_it_stands_still(run)):
        reason = f"this run {standstill}"
    ended = bool(run and run.ended_at)
    return work.Wait(reason=reason, seconds=_IDLE_SECONDS, idle=True, ended=ended)


def _work_in(
    run_id: int, device: Device, request: work.WorkRequest, assign: _Assign, is_new: bool
) -> work.Answer:
    has_turn = False
    if is_new:
        leave(device)
        # The crowd outside a full run is answered without its lock.
        full = present_participants().filter(run=run_id).count() >= seats.SEATS
        if full and not (has_turn := claim_turn(run_id)):
            return _without_a_seat()
    with locked(run_id) as run:
        if run.state != RunState.RUNNING:
            return work.Wait(reason=f"the run {run.name} is {run.state}", seconds=0)
        if not (participant := take_seat(run, device, has_turn)):
            return _without_a_seat()
        return assign(run, participant, device, request)


def _without_a_seat() -> work.Wait:
    reason = f"the run has all the {seats.SEATS} devices that it can use, and others take turns"
    return work.Wait(reason=reason, seconds=seats.outside_seconds(random.random()), idle=True)


def _ban_notice(ban: Verdict) -> str:
    return f"{ban} {ban.reason} To appeal, open {settings.PUBLIC_URL}{ban.get_absolute_url()}"


def _next_inspection(
    device: Device, request: work.WorkRequest, stopped: Collection[int]
) -> work.Inspection | None:
    waiting = inspections.waiting().filter(device=device).exclude(run__in=stopped)
    for inspection in waiting.order_by("created_at"):  # Nearly always none, so nothing is joined.
        inspection.device = Device.objects.get(pk=device.pk)
        misfit = why_it_does_not_fit(inspection.run.plan, request.hardware, request.allowance)
        wanted = picked(Run.objects.filter(pk=inspection.run_id), request.allowance).exists()
        able = wanted and not misfit and request.failed_run != inspection.run_id
        if able and inspections.may_keep(inspection):
            release_lease(device)
            return inspections.hand_out(inspection, _sound_version(inspection.run, request.replica))
        inspections.take_back(inspection)
    return None


def _audit_while_idle(
    device: Device, request: work.WorkRequest, runs: QuerySet[Run]
) -> work.Inspection | None:
    inspection = idling.audit_while_idle(device, request, runs)
    return (
        inspections.hand_out(inspection, _sound_version(inspection.run, request.replica))
        if inspection
        else None
    )


def _assign(
    run: Run, participant: Participant, device: Device, request: work.WorkRequest
) -> work.Answer:
    """Return the answer for a device that trains the whole model.

    An assignment holds the route to the newest version and any lease, and says whether to look to
    peers.
    """
    if participant.stage == Participant.Stage.PIPELINE:  # It has more memory now.
        arranging.drop_stage(device)
    answer = _assign_whole(run, participant, device, request)
    if not isinstance(answer, work.Assignment) or device.peers == "none":
        return answer
    if linkable(run.pk).count() < ENOUGH_TO_SHARE:
        return answer
    just_reached = answer.route and answer.route[-1].kind == "patch"
    keep = worth_keeping(run) if just_reached and not request.hardware.is_tab else None
    return answer.model_copy(update={"peers": True, "keep": keep})


def _assign_whole(
    run: Run, participant: Participant, device: Device, request: work.WorkRequest
) -> work.Answer:
    held = _sound_version(run, request.replica)
    if held is None and request.replica and request.replica.run == run.pk:
        logger.warning("Device %s differs from run %d, and gets a checkpoint", device.pk, run.pk)
        run.participants.filter(pk=participant.pk).update(mends=F("mends") + 1)
    route = [] if held == run.newest.number else route_to_head(run, held)
    if request.loading or catches_up_first(held, route, run.plan.traits.pacing):
        # No round counts on a device until it has caught up, however long that takes.
        release_lease(device)
        _set_stage(run, participant, Participant.Stage.CATCHING_UP)
        return work.Assignment(run=run.brief, route=route, lease=None)

    _set_stage(run, participant, Participant.Stage.READY)
    if route and request.head_start:  # It trains on during the download, and then says how far.
        return work.Assignment(run=run.brief, route=route, lease=None)
    answer = _lease_unless_disputed(run, device, request.head_start)
    if isinstance(answer, work.Lease):
        return work.Assignment(run=run.brief, route=route, lease=answer)
    if route:
        return work.Assignment(run=run.brief, route=route, lease=None)
    is_spare = answer.spare and not request.head_start
    if is_spare and (
        inspection := _audit_while_idle(device, request, Run.objects.filter(pk=run.pk))
    ):
        return inspection
    return work.Wait(reason=answer.reason, seconds=seats.asking_seconds(round_seconds(run.pk)))


def _lease_unless_disputed(
    run: Run, device: Device, done: work.HeadStartDone | None
) -> work.Lease | Denial:
    if run.audits.filter(author=device, disputed=True, closed_at=None).exists():
        release_lease(device)
        return Denial("an audit of this device's work disagreed, and a referee is deciding")
    busy = inspections.waiting().filter(run=run).values_list("device", flat=True)
    return lease_for(run, device, done, set(map(str, busy)))


def _sound_version(run: Run, replica: work.ReplicaState | None) -> int | None:
    """Return the number of the run's version that the device holds.

    The result is None if the device holds none, or if its hash is not the site's.
    """
    if not replica or replica.run != run.pk:
        return None
    if run.head and replica.version == run.head.name:
        return run.head.number
    known = run.versions.filter(number=replica.version.number, hash=replica.version.hash)
    return replica.version.number if known.exists() else None


def _set_stage(run: Run, participant: Participant, stage: Participant.Stage) -> None:
    if participant.stage != stage:
        run.participants.filter(pk=participant.pk).update(stage=stage)
        announce(run)
