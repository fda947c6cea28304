"""This module closes rounds, and publishes what their merges made or rolls the run back."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from django.db.models import F, Max, Q
from django.utils import timezone

from barnraise.coordination.divergence import Rollback
from barnraise.coordination.merges import Arrival, Merge, plan_merge
from barnraise.coordination.rounds import members_of
from barnraise.coordination.shares import UNTESTED, Author
from barnraise.coordination.states import HealState, LeaseState, RoundState, UpdateState
from barnraise.coordination.versions import is_checkpoint
from barnraise.protocol.resources import RunState
from barnraise.protocol.sockets import Wake
from barnraise_web.accounts import presence
from barnraise_web.infra import events, jobs
from barnraise_web.projects.oversight import log
from barnraise_web.runs.models import Heal, Lease, Participant, Round, Run, Update, Version
from barnraise_web.runs.paths import modules
from barnraise_web.runs.selectors.heals import describe, refund_for
from barnraise_web.runs.selectors.pipelines import least_streak, shares_of
from barnraise_web.runs.selectors.progress import (
    closing_of,
    newest_round,
    pending_leases,
    ready_paces,
)
from barnraise_web.runs.selectors.versions import newest_checkpoint
from barnraise_web.runs.services import lifecycle, stopwatch
from barnraise_web.runs.services.entries import enter
from barnraise_web.runs.services.locking import announce, locked, shift

MERGING_STATES = (RunState.RUNNING, RunState.PAUSED)
_CLOCKS_APART = timedelta(seconds=15)
"""Clocks of the site's machines may differ by this much."""


def keep_time() -> None:
    """Do what the passing of time alone calls for: expire leases, and close rounds."""
    expired = Lease.objects.filter(state=LeaseState.ISSUED, expires_at__lte=timezone.now())
    for run_id in set(expired.values_list("run_id", flat=True)):
        with locked(run_id):
            for lease in expired.filter(run=run_id):
                shift(lease, LeaseState.EXPIRED)
    waiting = Run.objects.filter(state__in=MERGING_STATES, updates__state=UpdateState.ACCEPTED)
    for seen in Run.objects.filter(pk__in=waiting).select_related("head"):
        # The lock would hold up the run's devices, so it is taken only when there is cause.
        current = newest_round(seen)
        if current.state == RoundState.OPEN and (
            _ready_heal(seen) or closing_of(seen, current).close
        ):
            with locked(seen.pk) as run:
                close_if_due(run)


def follow_the_clock() -> None:
    """Once the clock has been put back, bring the times that rounds wait for back with it.

    Otherwise a round would wait that much longer for a device that has gone.
    """
    now = timezone.now()
    future = now + _CLOCKS_APART
    for lease in Lease.objects.filter(state=LeaseState.ISSUED, issued_at__gt=future):
        times = ("issued_at", "expected_at", "overdue_at", "expires_at")
        moved = {name: F(name) - (lease.issued_at - now) for name in times}
        Lease.objects.filter(pk=lease.pk, issued_at=lease.issued_at).update(**moved)
    merging = Run.objects.filter(state__in=MERGING_STATES)
    accepted = Update.objects.filter(run__in=merging, state=UpdateState.ACCEPTED)
    accepted.filter(received_at__gt=future).update(received_at=now)
    Participant.objects.filter(run__in=merging, joined_at__gt=future).update(joined_at=now)
    presence.cut_short(_CLOCKS_APART)


def close_if_due(run: Run) -> None:
    """Close the open round if it is due.

    Closing fixes the round's updates, their weights, and the outer step. The caller must hold the
    run's lock.
    """
    current = newest_round(run)
    if current.state != RoundState.OPEN:
        return
    heal = _ready_heal(run)
    if heal and not members_of(pending_leases(run, current), timezone.now().timestamp()):
        _close(current, heal.reason, heal=heal)
    elif (closing := closing_of(run, current)).close:
        merge = _weigh_updates(run, current)
        choices = [choice.model_dump() for choice in merge.choices]
        _close(
            current, closing.reason, outer_step_data=merge.step.model_dump(), choices_data=choices
        )


def reopen(run: Run) -> None:
    """Restart a run whose budget was spent, and that has a heal ready or more to spend.

    The caller must hold the run's lock.
    """
    shift(run, RunState.RUNNING, ended_at=None)
    _open_next(run)
    events.tell([events.ALL_DEVICES], Wake())


def open_again(run: Run, closed: Round) -> None:
    """Reopen a round that cannot be merged as it closed.

    A round that was opened only for a heal is deleted instead. The caller must hold the run's lock.
    """
    jobs.drop("merge", subject=closed.pk)
    if run.steps_left <= 0:  # It was opened only for a heal.
        closed.delete()
        _carry_on(run)
        return
    for update in closed.updates.filter(state=UpdateState.MERGING):
        shift(update, UpdateState.ACCEPTED, round=None, weight=None, scale=1)
    blank = {"closed_at": None, "heal": None, "outer_step_data": None}
    shift(closed, RoundState.OPEN, reason="", choices_data=[], **blank)
    announce(run, Wake())
    close_if_due(run)


def refuse_heal(closed: Round, reason: str) -> None:
    """Publish nothing for a heal's round, whose result was judged unsound."""
    with locked(closed.run_id) as run:
        if (current := _still_merging(run, closed)) and current.heal:
            drop_heal(run, current.heal, reason)


def drop_heal(run: Run, heal: Heal, reason: str) -> None:
    """Give up on a heal, and log the reason.

    The versions that hold what it would have taken out stay tainted. The caller must hold the run's
    lock.
    """
    words = f"The site did not apply that {heal.kind}, as {reason}."
    if heal.kind == Heal.Kind.REMOVAL:
        words += " To be rid of the work, go back to a checkpoint from before it."
    shift(heal, HealState.DROPPED, reason=f"{heal.reason} {words}")
    log(None, heal.reason, run.project, run.pk)
    if closed := run.rounds.filter(state=RoundState.MERGING, heal=heal).first():
        open_again(run, closed)
    announce(run)


def _ready_heal(run: Run) -> Heal | None:
    return run.heals.filter(state=HealState.READY, era=run.newest.era).first()


def _still_merging(run: Run, closed: Round) -> Round | None:
    """Return the round as it is now, or None if it has since been concluded or opened again."""
    same = run.rounds.filter(pk=closed.pk, closed_at=closed.closed_at)
    return same.filter(state=RoundState.MERGING).first()


def _close(current: Round, reason: str, **fields: object) -> None:
    shift(current, RoundState.MERGING, closed_at=timezone.now(), reason=reason, **fields)
    jobs.enqueue("merge", current.pk, current.run_id)


def _weigh_updates(run: Run, current: Round) -> Merge:
    accepted = run.updates.filter(state=UpdateState.ACCEPTED)
    updates = list(accepted.select_related("lease__round", "lease__device__owner"))
    accounts = [update.lease.device.owner for update in updates]
    places = run.participants.filter(device__owner__in=accounts).values_list("device__owner")
    streaks = dict(places.annotate(Max("streak")))
    authors = [Author(str(account.pk), streaks[account.pk], account.guest) for account in accounts]
    for place, update in enumerate(updates):
        if update.lease.pipeline_data:
            streak = least_streak(run, list(shares_of(update.lease)))
            authors[place] = replace(authors[place], streak=streak)
    arrivals = [
        Arrival(update.steps, current.number - update.lease.round.number, update.length, author)
        for update, author in zip(updates, authors, strict=True)
    ]
    merge = plan_merge(run.plan, run.newest.position, list(ready_paces(run).values()), arrivals)
    for update, share, scale in zip(updates, merge.shares, merge.scales, strict=True):
        if share:
            shift(update, UpdateState.MERGING, round=current, weight=share, scale=scale)
        else:
            shift(update, UpdateState.UNUSED, reason=UNTESTED)
    return merge


def conclude(
    merged: Round,
    version: Version,
    rollback: Rollback | None = None,
    moves: Sequence[modules.Move] = (),
) -> None:
    """Publish the unsaved `version` that a merge made or went back to.

    If a round is concluded twice, the first version stands.
    """
    with locked(merged.run_id) as run:
        if current := _still_merging(run, merged):
            modules.advance(moves)
            if current.heal:
                _apply_heal(run, current, current.heal, version)
            elif rollback:
                _roll_back(run, current, version, rollback)
            else:
                _publish(run, current, version)
    # Only now that the commit stands is the version before no longer needed whole.
    _delete_unnamed(run, merged.start)
    _delete_unnamed(run, version)


def publish_last(path: Run, version: Version) -> None:
    """Publish the last version of a path whose budget is spent.

    No round makes this version, and it has no patch. The caller must hold the path's lock.
    """
    if path.state == RunState.FINISHED:
        shift(path, RunState.RUNNING, ended_at=None)
        shift(path, RunState.FINISHING)
    version.parent, version.position = path.newest, path.newest.position.after_heal(0)
    enter(path, version, "modules")
    _make_head(path, version)
    lifecycle.keep_head(path)
    announce(path)


def _publish(run: Run, current: Round, version: Version) -> None:
    parent, progress_before = run.newest, run.progress
    updates = list(current.updates.all())
    assert current.closed_at
    seconds = (timezone.now() - current.closed_at).total_seconds()
    version.parent = parent
    version.position = parent.position.after_merge(
        [(update.steps, update.weight or 0) for update in updates], seconds
    )
    version.training_loss = sum(update.loss * (update.weight or 0) for update in updates)
    enter(run, version, "merge", updates)
    _make_head(run, version, max((update.seconds for update in updates), default=0) + seconds)
    for update in updates:
        shift(update, UpdateState.MERGED)
    shift(current, RoundState.MERGED, result=version)

    checkpoint = newest_checkpoint(run)
    assert checkpoint
    due = is_checkpoint(run.plan, version.number - checkpoint.number, progress_before, run.progress)
    if due or run.state == RunState.PAUSED:
        lifecycle.keep_head(run)
    _carry_on(run)


def _apply_heal(run: Run, current: Round, heal: Heal, version: Version) -> None:
    lifecycle.keep_head(run)  # So that it can be compared with what the heal makes of it.
    set_aside(run, "the model was healed")
    version.parent = heal.back_to or run.newest
    refund = refund_for(run, heal)
    version.position = run.newest.position.after_heal(refund)
    version.cause = describe(heal, version.number, refund)
    enter(run, version, "rollback" if heal.back_to else "heal")
    _make_head(run, version)
    lifecycle.keep_head(run)
    shift(current, RoundState.MERGED, result=version)
    shift(heal, HealState.APPLIED, result=version, refund=refund)
    log(None, version.cause, run.project, run.pk)
    _carry_on(run)


def set_aside(run: Run, reason: str, *those: Q, **which: object) -> None:
    """Mark accepted updates that no merge has taken as unused, so they stay out of the model."""
    for update in run.updates.filter(*those, state=UpdateState.ACCEPTED, **which):
        shift(update, UpdateState.UNUSED, reason=reason)


def _carry_on(run: Run) -> None:
    if run.steps_left > 0:
        _open_next(run)
    else:
        shift(run, RunState.FINISHING)
        lifecycle.wind_up(run, "the run's budget was already spent")


def _roll_back(run: Run, current: Round, version: Version, rollback: Rollback) -> None:
    for update in run.updates.filter(state__in=[UpdateState.ACCEPTED, UpdateState.MERGING]):
        shift(update, UpdateState.UNUSED, reason="the run diverged and went back", weight=None)
    shift(current, RoundState.DISCARDED, reason=rollback.reason)
    version.parent, version.cause = run.versions.get(number=rollback.to), rollback.reason
    version.position = run.newest.position.after_rollback()
    enter(run, version, "rollback")
    _make_head(run, version)
    lifecycle.keep_head(run)
    if rollback.give_up and run.state == RunState.RUNNING:
        lifecycle.pause(
            run,
            f"The run has diverged {version.rollbacks} times. Resume to try again, or start a run "
            "with a lower training.learning_rate or method.outer_rate.",
        )
    _open_next(run)


def _make_head(run: Run, version: Version, work_seconds: float = 0) -> None:
    version.training_seconds = stopwatch.read(run, overtime_seconds=work_seconds)
    if not run.newest.checkpoint:
        run.versions.filter(pk=run.newest.pk).update(weights_hash="", merge_state_hash="")
    version.save()
    run.head = version
    run.save(update_fields=["head"])


def _open_next(run: Run) -> None:
    run.rounds.create(number=run.newest.number + 1, start=run.newest)
    announce(run, Wake())
    close_if_due(run)  # Updates may have arrived during the merge.


def _delete_unnamed(run: Run, version: Version) -> None:
    """Delete those of a version's blobs that no stored version names."""
    for blob in filter(None, [version.weights_hash, version.merge_state_hash, version.patch_hash]):
        naming = Q(weights_hash=blob) | Q(merge_state_hash=blob) | Q(patch_hash=blob)
        if not run.versions.filter(naming).exists():
            run.store.delete(blob)
