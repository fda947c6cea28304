"""This module issues leases and takes them back."""

import uuid
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from uuid import UUID

from django.utils import timezone

from barnraise.coordination import schedule
from barnraise.coordination.leases import Asker, Denial, Grant, size_lease
from barnraise.coordination.states import LeaseState, RoundState
from barnraise.protocol import work
from barnraise.protocol.sockets import Wake
from barnraise.protocol.stages import Pipeline
from barnraise_web.accounts.models import Device
from barnraise_web.infra import events
from barnraise_web.runs.models import Hand, Lease, Participant, Round, Run, Shard
from barnraise_web.runs.selectors.progress import newest_round, pending_leases, ready_paces
from barnraise_web.runs.services.locking import announce, locked, shift


def lease_for(
    run: Run, device: Device, done: work.HeadStartDone | None, busy: Collection[str]
) -> work.Lease | Denial:
    """Return the device's lease, or the reason why it gets none.

    `busy` names the run's devices that are on inspections. The caller must hold the run's lock.
    """
    current, now = newest_round(run), timezone.now()
    out = current.leases.filter(state=LeaseState.ISSUED, edition=run.edition, overdue_at__gt=now)
    held = out.filter(device=device).first()
    if held and current.state == RoundState.OPEN and _can_begin(held.terms, done):
        return held.terms
    release_lease(device)
    if current.state != RoundState.OPEN:
        return Denial(f"the site is merging round {current.number}")

    head_start = _head_start(run, device, done) if done else None
    grant = size_lease(
        Asker(str(device.pk), head_start.steps if head_start else 0, busy),
        {str(device.pk): None} | ready_paces(run),  # Its socket may just have closed.
        pending_leases(run, current),
        run.plan,
        run.newest.position,
        now.timestamp(),
    )
    if isinstance(grant, Denial):
        return grant
    return _issue(run, current, device, grant, head_start).terms


def lease_for_pipeline(run: Run, pipeline: Pipeline) -> Lease | Denial:
    """Issue a lease to the pipeline, or return the reason why it gets none.

    Its first member stands for it in the round, at the pipeline's pace. The caller must hold the
    run's lock.
    """
    current, devices = newest_round(run), [hand.device for hand in pipeline.hands]
    if current.state != RoundState.OPEN:
        return Denial(f"the site is merging round {current.number}")
    theirs = Lease.objects.filter(state=LeaseState.ISSUED, hands__device__in=devices)
    for given_up in theirs.filter(device__in=devices).distinct():
        shift(given_up, LeaseState.RELEASED)
    pending, places = pending_leases(run, current), run.participants.filter(device__in=devices)
    before = run.leases.filter(round=current, hands__device__in=devices, update__isnull=False)
    name = str(before.values_list("device", flat=True).first() or devices[0])
    known = min((p.pace for p in places if p.pace), key=lambda p: p.steps_per_second, default=None)
    others = {key: pace for key, pace in ready_paces(run).items() if UUID(key) not in devices}
    position, now = run.newest.position, timezone.now().timestamp()
    grant = size_lease(Asker(name), others | {name: known}, pending, run.plan, position, now)
    if isinstance(grant, Denial):
        return grant
    places.update(stage=Participant.Stage.PIPELINE)
    places.filter(device=devices[0]).update(stage=Participant.Stage.READY)
    first = Device.objects.get(pk=devices[0])
    lease = _issue(run, current, first, replace(grant, next_head_steps=0), None, pipeline)
    Hand.objects.bulk_create(
        Hand(lease=lease, device_id=d, number=n) for n, d in enumerate(devices)
    )
    return lease


def step_down(lease: Lease, device: Device) -> None:
    """End the device's part in a pipeline's lease.

    A pipeline keeps its lease for as long as any of it is at work. The caller must hold the run's
    lock.
    """
    lease.hands.filter(device=device).update(done=True)
    if lease.state != LeaseState.ISSUED:
        return
    heir = lease.hands.filter(done=False, device__present_until__gt=timezone.now()).first()
    if not heir:
        shift(lease, LeaseState.RELEASED)
        theirs = lease.run.participants.filter(device__in=lease.hands.values("device"))
        theirs.update(steps_per_second=None)
        events.tell(map(events.device_group, lease.hands.values_list("device", flat=True)), Wake())
    elif not lease.hands.filter(device=lease.device_id, done=False).exists():
        Lease.objects.filter(pk=lease.pk).update(device=heir.device_id)


def release_lease(device: Device) -> None:
    """Take back the device's lease, if it has one.

    A device that did not hand in is measured afresh, so that no round leans on it meanwhile.
    """
    for lease in device.leases.filter(state=LeaseState.ISSUED):
        with locked(lease.run_id) as run:
            lease.refresh_from_db(fields=["state"])
            if lease.pipeline_data:
                step_down(lease, device)
            elif lease.state == LeaseState.ISSUED:
                shift(lease, LeaseState.RELEASED)
                run.participants.filter(device=device).update(steps_per_second=None)


def _can_begin(lease: work.Lease, done: work.HeadStartDone | None) -> bool:
    """Return whether the device has the head start that the lease begins with, if any.

    A device may have lost a lease's head start, or have gone on to the next one.
    """
    if not lease.head_start:
        return True
    return bool(done and done.lease != lease.id and done.steps == lease.head_steps)


def _head_start(run: Run, device: Device, done: work.HeadStartDone) -> work.Stretch | None:
    """Return the head start that the device has done, or None if it does not count.

    Only the one that the device's latest lease offered counts, so none counts twice.
    """
    latest = device.leases.order_by("issued_at").last()
    if not latest or (latest.pk, latest.run_id, latest.edition) != (
        done.lease,
        run.pk,
        run.edition,
    ):
        return None
    return schedule.head_start_after(latest.terms, done.steps, run.newest.position)


def _issue(
    run: Run,
    current: Round,
    device: Device,
    grant: Grant,
    head_start: work.Stretch | None,
    pipeline: Pipeline | None = None,
) -> Lease:
    head, now = run.newest, timezone.now()
    shards = _training_shards(run.pk, run.created_at, run.edition, run.deal)
    place = schedule.Place(current.number, head.name, head.position, shards, run.cursor)
    terms, run.cursor = schedule.write_lease(uuid.uuid4(), run.plan, place, grant, head_start)
    run.save(update_fields=["cursor"])
    announce(run)
    expected = grant.expected_seconds
    return run.leases.create(
        id=terms.id,
        round=current,
        device=device,
        terms_data=terms.model_dump(mode="json"),
        pipeline_data=pipeline and pipeline.model_dump(mode="json"),
        edition=run.edition,
        issued_at=now,
        expected_at=None if expected is None else now + timedelta(seconds=expected),
        overdue_at=now + timedelta(seconds=grant.overdue_seconds),
        expires_at=now + timedelta(seconds=grant.valid_seconds),
    )


@lru_cache(maxsize=64)
def _training_shards(
    run_id: int, created_at: datetime, edition: int, deal: int
) -> list[schedule.Shard]:
    """Return the training shards of one edition and deal of a run.

    Those shards never change, so each process reads them once. The time of the run's creation tells
    it from a deleted run that had the same id.
    """
    rows = Shard.objects.filter(run=run_id, held_out=False, edition=edition, deal=deal, rows__gt=0)
    return [schedule.Shard(shard.blob, shard.rows) for shard in rows]
