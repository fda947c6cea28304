"""This module receives updates, and records what screening made of them."""

from uuid import UUID

from django.db.models import F
from django.utils import timezone

from barnraise.coordination.credit import pipeline_shares
from barnraise.coordination.pace import measure_pace
from barnraise.coordination.shares import UNTESTED, must_wait_for_an_audit
from barnraise.coordination.stage_memory import StageLoad
from barnraise.coordination.states import LeaseState, RoundState, UpdateState
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.stages import Pipeline
from barnraise.protocol.work import Report
from barnraise_web.accounts.models import Device
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import Readable, chunks_of
from barnraise_web.runs.models import Lease, Run, Update
from barnraise_web.runs.selectors.pipelines import least_streak, shares_of
from barnraise_web.runs.selectors.progress import newest_round, why_unusable
from barnraise_web.runs.services.locking import announce, locked, shift
from barnraise_web.runs.services.rounds import MERGING_STATES, close_if_due


def own_lease(device: Device, lease_id: UUID) -> Lease:
    lease = Lease.objects.select_related("run").filter(pk=lease_id).first()
    if not lease:
        raise RefusedError(Code.NOT_FOUND, "There is no such lease.")
    if lease.device_id != device.pk and not lease.hands.filter(device=device).exists():
        raise RefusedError(Code.NOT_YOUR_LEASE, "That lease belongs to another device.")
    return lease


def receive_update(
    lease: Lease, report: Report, content: Readable, size: int, sender: Device | None = None
) -> Update:
    """Store an update for screening. A refusal here leaves the lease open for another try."""
    _check_open(lease)
    _check_report(lease, report, size)
    blob = lease.run.store.put(chunks_of(content))
    with locked(lease.run_id) as run:
        lease.refresh_from_db(fields=["state"])
        _check_open(lease)
        if run.updates.filter(hash=blob.hash).exists():
            raise RefusedError(Code.DUPLICATE, "These bytes were handed in for another lease.")
        shift(lease, LeaseState.HANDED_IN)
        if lease.pipeline:
            _record_shares(lease, lease.pipeline, report, sender)
        update = run.updates.create(
            lease=lease,
            hash=blob.hash,
            size=blob.size,
            steps=lease.terms.head_steps + report.steps,
            seconds=report.seconds,
            loss=report.loss,
        )
        jobs.enqueue("screen", update.pk, run.pk)
    return update


def accept(run: Run, update: Update, length: float, run_has_bans: bool) -> None:
    """Accept an update that has passed screening, and record its authors' pace and tokens.

    An update that comes too late to merge is accepted all the same. The caller must hold the run's
    lock.
    """
    shift(update, UpdateState.ACCEPTED, length=length)
    lease, current = update.lease, newest_round(run)
    participant = run.participants.get(device=lease.device_id)
    seconds = (update.received_at - lease.issued_at).total_seconds()
    if seconds < 0:  # The clock has been put back, which leaves only the device's word.
        seconds = update.seconds
    pace = measure_pace(participant.pace, update.own_steps, update.size, seconds, update.seconds)
    for device, share in (shares := shares_of(lease)).items():
        run.participants.filter(device=device).update(
            tokens=F("tokens") + round(share * update.tokens), failures=0, **vars(pace)
        )
    joins = current.number if current.state == RoundState.OPEN else current.number + 1
    if run.barred.filter(pk__in=[device.owner_id for device in shares]).exists():
        shift(update, UpdateState.UNUSED, reason="its account is kept out of this run")
    elif run_has_bans and must_wait_for_an_audit(least_streak(run, list(shares)), run_has_bans):
        shift(update, UpdateState.UNUSED, reason=UNTESTED)
    elif run.state not in MERGING_STATES:
        shift(update, UpdateState.UNUSED, reason="the run had ended")
    elif reason := why_unusable(run, lease, joins):
        shift(update, UpdateState.UNUSED, reason=reason)
    close_if_due(run)
    announce(run)


def refuse(run: Run, update: Update, refusal: RefusedError) -> None:
    """Record that screening has refused the update. The caller must hold the run's lock."""
    shift(update, UpdateState.REFUSED, code=refusal.code, reason=refusal.reason)
    close_if_due(run)
    announce(run)


def _record_shares(lease: Lease, pipeline: Pipeline, report: Report, sender: Device | None) -> None:
    load = StageLoad.training(lease.run.plan)
    operations = [load.operations(span.first, span.end) for span in pipeline.spans]
    passes = [int(count) for count in report.passes.split(",")] if report.passes else []
    shares = pipeline_shares([hand.stage for hand in pipeline.hands], operations, passes)
    for hand in lease.hands.all():
        hand.share, hand.handed_in = shares[hand.number], hand.device == sender
        hand.save(update_fields=["share", "handed_in"])


def _check_open(lease: Lease) -> None:
    if lease.state == LeaseState.HANDED_IN:
        raise RefusedError(Code.DUPLICATE, "The site already has this lease's update.")
    if lease.state == LeaseState.RELEASED:
        raise RefusedError(Code.EXPIRED, "The device gave this lease back.")
    if lease.expires_at <= timezone.now():
        raise RefusedError(Code.EXPIRED, "The lease has expired.")


def _check_report(lease: Lease, report: Report, size: int) -> None:
    if size > (most := lease.run.max_update_bytes):
        raise RefusedError(
            Code.TOO_LARGE,
            f"The update has {size:,} bytes, and one of this run has {most:,} at most.",
        )
    if report.start != lease.terms.start.hash:
        raise RefusedError(Code.WRONG_START, "The update starts from other weights than its lease.")
    if report.steps > lease.terms.steps:
        raise RefusedError(
            Code.INVALID, f"The lease has {lease.terms.steps} steps, not {report.steps}."
        )
