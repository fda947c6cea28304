"""Closing a round, and publishing or discarding what its merge made."""

from django.db.models import Q
from django.utils import timezone

from barnraise.coordination.rounds import merge_weights
from barnraise.coordination.states import LeaseState, RoundState, UpdateState
from barnraise.coordination.versions import MAX_DISCARDS_IN_A_ROW, is_checkpoint, objection_to
from barnraise.protocol.resources import RunState
from barnraise.protocol.sockets import Wake
from barnraise_web.infra import jobs
from barnraise_web.runs.models import Lease, Round, Run, Version
from barnraise_web.runs.selectors.progress import closing_of, newest_round
from barnraise_web.runs.selectors.versions import newest_checkpoint
from barnraise_web.runs.services import lifecycle
from barnraise_web.runs.services.locking import announce, locked, shift

MERGING_STATES = (RunState.RUNNING, RunState.PAUSED)


def keep_time() -> None:
    """Do what the passing of time alone calls for: expire leases, and close rounds."""
    expired = Lease.objects.filter(state=LeaseState.ISSUED, expires_at__lte=timezone.now())
    for run_id in set(expired.values_list("run_id", flat=True)):
        with locked(run_id):
            for lease in expired.filter(run=run_id):
                shift(lease, LeaseState.EXPIRED)
    waiting = Run.objects.filter(state__in=MERGING_STATES, updates__state=UpdateState.ACCEPTED)
    for run_id in waiting.values_list("pk", flat=True).distinct():
        with locked(run_id) as run:
            close_if_due(run)


def close_if_due(run: Run) -> None:
    """For a locked run. Closing fixes the round's updates and their weights."""
    current = newest_round(run)
    if current.state != RoundState.OPEN or not (closing := closing_of(run, current)).close:
        return
    updates = list(run.updates.filter(state=UpdateState.ACCEPTED).select_related("lease__round"))
    weights = merge_weights([(u.tokens, current.number - u.lease.round.number) for u in updates])
    for update, weight in zip(updates, weights, strict=True):
        shift(update, UpdateState.MERGING, round=current, weight=weight)
    shift(current, RoundState.MERGING, closed_at=timezone.now(), reason=closing.reason)
    jobs.enqueue("merge", current.pk)


def conclude(merged: Round, version: Version) -> None:
    """Publish the unsaved `version` that a merge made, if it passes. The first one stands."""
    with locked(merged.run_id) as run:
        current = run.rounds.get(pk=merged.pk)
        if current.state == RoundState.MERGING:
            untrained_loss = run.versions.get(number=0).check_loss
            if objection := objection_to(version.check_loss, untrained_loss):
                _discard(run, current, f"the merged model was not published: {objection}")
            else:
                _publish(run, current, version)
    # Only now that the commit stands is the version before no longer needed whole.
    _delete_unnamed(run, merged.start)
    _delete_unnamed(run, version)


def _publish(run: Run, current: Round, version: Version) -> None:
    parent, progress_before = run.newest, run.progress
    updates = list(current.updates.all())
    version.number, version.parent = parent.number + 1, parent
    version.steps = parent.steps + sum(update.steps for update in updates)
    version.sequential_steps = parent.sequential_steps + sum(
        update.steps * (update.weight or 0) for update in updates
    )
    version.training_loss = sum(update.loss * (update.weight or 0) for update in updates)
    version.save()
    for update in updates:
        shift(update, UpdateState.MERGED)
    shift(current, RoundState.MERGED, result=version)
    run.head = version
    run.save(update_fields=["head"])
    if not parent.checkpoint:
        run.versions.filter(pk=parent.pk).update(weights_hash="", merge_state_hash="")

    if run.steps_left <= 0:
        shift(run, RunState.FINISHING)
        lifecycle.wind_up(run, "the run's budget was already spent")
        return
    checkpoint = newest_checkpoint(run)
    assert checkpoint
    due = is_checkpoint(version.number - checkpoint.number, progress_before, run.progress)
    if due or run.state == RunState.PAUSED:
        lifecycle.keep_head(run)
    _open_next(run, current)


def _discard(run: Run, current: Round, reason: str) -> None:
    for update in current.updates.all():
        shift(update, UpdateState.UNUSED, reason=reason, weight=None)
    shift(current, RoundState.DISCARDED, reason=reason)
    in_a_row = run.rounds.filter(start=current.start).count()
    if in_a_row >= MAX_DISCARDS_IN_A_ROW and run.state == RunState.RUNNING:
        lifecycle.pause(
            run,
            f"In {in_a_row} rounds in a row, {reason}. "
            "Resume to try again, or start a run with a lower training.learning_rate.",
        )
    _open_next(run, current)


def _open_next(run: Run, previous: Round) -> None:
    run.rounds.create(number=previous.number + 1, start=run.newest)
    announce(run, Wake())


def _delete_unnamed(run: Run, version: Version) -> None:
    """Delete those of a version's blobs that no stored version names."""
    for blob in filter(None, [version.weights_hash, version.merge_state_hash, version.patch_hash]):
        naming = Q(weights_hash=blob) | Q(merge_state_hash=blob) | Q(patch_hash=blob)
        if not run.versions.filter(naming).exists():
            run.store.delete(blob)
