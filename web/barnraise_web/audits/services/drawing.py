"""This module opens audits, by lot as updates come in, and at a run's end."""

from itertools import takewhile

from django.db.models import QuerySet

from barnraise.coordination import audits
from barnraise.coordination.audits import Cause
from barnraise.coordination.states import UpdateState
from barnraise.coordination.verdicts import Evidence, Role
from barnraise_web.accounts.models import Device
from barnraise_web.audits.models import Audit, Score
from barnraise_web.audits.selectors import bans_on, dice_for
from barnraise_web.audits.services.inspections import order_idle_replay, order_replay
from barnraise_web.credit.selectors import total
from barnraise_web.credit.services import worth_of
from barnraise_web.runs.models import Run, Update
from barnraise_web.runs.selectors.horizon import is_replayable
from barnraise_web.runs.selectors.pipelines import shares_of


def accepted_updates(run: Run) -> QuerySet[Update]:
    return run.updates.exclude(state__in=[UpdateState.RECEIVED, UpdateState.REFUSED])


def draw_for(run: Run, update: Update) -> None:
    """Draw lots for an audit of the author's work, or audit the update if it was refused.

    The update must have been screened and credited, and the caller must hold the run's lock.
    """
    device = update.lease.device
    open_audits = run.audits.awaited().filter(author=device).count()
    if update.state == UpdateState.REFUSED:
        if not open_audits:
            open_audit(run, update, Cause.REFUSED)
        return
    Score.objects.create(update=update, run=run, round=update.lease.round.number)
    unaudited = _unaudited(accepted_updates(run).filter(lease__device=device))
    stake = total("held", device.owner_id, project=run.project_id)
    record = audits.Record(
        min(
            run.participants.filter(device__in=shares_of(update.lease)).values_list(
                "streak", flat=True
            )
        ),
        open_audits,
        len(unaudited),
        worth_of(update) / max(stake, 1),
        device.owner.guest,
    )
    if draw := audits.draw_audit(record, dice_for(update)):
        # Updates can be screened out of turn, so this one need not be the newest.
        chosen = unaudited[draw.leases_back] if draw.cause == Cause.CLOSING else update
        open_audit(run, chosen, draw.cause)


def draw_last_audits(run: Run) -> None:
    """Draw a last audit of each device's unaudited work, once the run's budget is spent.

    The caller must hold the run's lock.
    """
    merged = run.updates.filter(state=UpdateState.MERGED)
    for device in Device.objects.filter(participations__run=run):
        if bans_on(device).filter(searches__run=run).exists():  # Its search has covered it.
            continue
        unaudited = _unaudited(merged.filter(lease__device=device))
        if unaudited and (draw := audits.draw_last_audit(len(unaudited), dice_for(unaudited[0]))):
            open_audit(run, unaudited[draw.leases_back], draw.cause)


def open_audit(
    run: Run, update: Update, cause: Cause, peer: Device | None = None, **fields: object
) -> Audit | None:
    """Open an audit of the update, and order its first replay. The caller must hold the run's lock.

    The result is None if the update has an open audit, or is beyond the run's retention. An idle
    device's audit is for that `peer` alone, and gives way to any other audit.
    """
    if not is_replayable(run, update) or update.audits.awaited().exists():
        return None
    for idle in update.audits.filter(closed_at=None):
        idle.drop()
    if cause == Cause.IDLE and not peer:
        return None
    Score.objects.filter(pk=update).update(audited=True)
    calibrated = run.audits.exists()
    rechecked = not cause.needs_referee and audits.is_rechecked(calibrated, dice_for(update))
    audit = Audit(run=run, update=update, author=update.lease.device, **fields)
    audit.evidence = Evidence(cause, rechecked)
    audit.save()
    if peer:
        order_idle_replay(run, audit, peer)
    else:
        order_replay(run, audit, Role.REFEREE if cause.needs_referee else Role.PEER)
    return audit


def _unaudited(updates: QuerySet[Update]) -> list[Update]:
    """Return the updates that have come since the last audited one, newest first.

    Audits by idle devices do not count, since those devices choose when they audit.
    """
    newest = list(updates.order_by("-pk")[: audits.MOST_UNAUDITED + 1])
    theirs = Audit.objects.filter(update__in=newest).exclude(cause=Cause.IDLE)
    drawn = set(theirs.values_list("update", flat=True))
    return list(takewhile(lambda update: update.pk not in drawn, newest))
