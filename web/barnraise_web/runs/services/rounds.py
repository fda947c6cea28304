"""Closing a round, and publishing what its merge made or going back."""

from django.db.models import Q
from django.utils import timezone

from barnraise.coordination.divergence import Rollback
from barnraise.coordination.outer import choose_outer_step
from barnraise.coordination.rounds import merge_weights
from barnraise.coordination.settings import choose_settings
from barnraise.coordination.states import LeaseState, RoundState, UpdateState
from barnraise.coordination.versions import is_checkpoint
from barnraise.protocol.resources import RunState
from barnraise.protocol.sockets import Wake
from barnraise_web.infra import jobs
from barnraise_web.runs.models import Lease, Round, Run, Version
from barnraise_web.runs.selectors.progress import closing_of, newest_round, ready_paces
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
    """For a locked run. Closing fixes the round's updates, their weights, and the outer step."""
    current = newest_round(run)
    if current.state != RoundState.OPEN or not (closing := closing_of(run, current)).close:
        return
    updates = list(run.updates.filter(state=UpdateState.ACCEPTED).select_related("lease__round"))
    plan, position = run.plan, run.newest.position
    sizes = [(update.steps, current.number - update.lease.round.number) for update in updates]
    weights = merge_weights(sizes, plan.traits.pacing)
    for update, weight in zip(updates, weights, strict=True):
        shift(update, UpdateState.MERGING, round=current, weight=weight)
    settings = choose_settings(plan, position, list(ready_paces(run).values()))
    steps = sum(update.steps for update in updates)
    step, choices = choose_outer_step(plan, position, settings, weights, steps)
    shift(
        current,
        RoundState.MERGING,
        closed_at=timezone.now(),
        reason=closing.reason,
        outer_step_data=step.model_dump(),
        choices_data=[choice.model_dump() for choice in choices],
    )
    jobs.enqueue("merge", current.pk)


def conclude(merged: Round, version: Version, rollback: Rollback | None = None) -> None:
    """Publish the unsaved `version` that a merge made or went back to. The first one stands."""
    with locked(merged.run_id) as run:
        current = run.rounds.get(pk=merged.pk)
        if current.state == RoundState.MERGING:
            if rollback:
                _roll_back(run, current, version, rollback)
            else:
                _publish(run, current, version)
    # Only now that the commit stands is the version before no longer needed whole.
    _delete_unnamed(run, merged.start)
    _delete_unnamed(run, version)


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
    _make_head(run, version)
    for update in updates:
        shift(update, UpdateState.MERGED)
    shift(current, RoundState.MERGED, result=version)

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


def _roll_back(run: Run, current: Round, version: Version, rollback: Rollback) -> None:
    for update in run.updates.filter(state__in=[UpdateState.ACCEPTED, UpdateState.MERGING]):
        shift(update, UpdateState.UNUSED, reason="the run diverged and went back", weight=None)
    shift(current, RoundState.DISCARDED, reason=rollback.reason)
    version.parent, version.cause = run.versions.get(number=rollback.to), rollback.reason
    version.position = run.newest.position.after_rollback()
    _make_head(run, version)
    lifecycle.keep_head(run)
    if rollback.give_up and run.state == RunState.RUNNING:
        lifecycle.pause(
            run,
            f"The run has diverged {version.rollbacks} times. Resume to try again, or start a run "
            "with a lower training.learning_rate or method.outer_rate.",
        )
    _open_next(run, current)


def _make_head(run: Run, version: Version) -> None:
    if not run.newest.checkpoint:
        run.versions.filter(pk=run.newest.pk).update(weights_hash="", merge_state_hash="")
    version.save()
    run.head = version
    run.save(update_fields=["head"])


def _open_next(run: Run, previous: Round) -> None:
    run.rounds.create(number=previous.number + 1, start=run.newest)
    announce(run, Wake())
    close_if_due(run)  # Updates may have arrived during the merge.


def _delete_unnamed(run: Run, version: Version) -> None:
    """Delete those of a version's blobs that no stored version names."""
    for blob in filter(None, [version.weights_hash, version.merge_state_hash, version.patch_hash]):
        naming = Q(weights_hash=blob) | Q(merge_state_hash=blob) | Q(patch_hash=blob)
        if not run.versions.filter(naming).exists():
            run.store.delete(blob)
