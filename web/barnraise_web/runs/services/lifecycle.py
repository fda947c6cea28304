"""This module takes a run from its first version to its end."""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from barnraise.coordination.states import HealState, RoundState, UpdateState, commands_for, obey
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import RunState
from barnraise.protocol.sockets import RunEnded, Wake
from barnraise.protocol.work import Measures
from barnraise_web.accounts.models import User
from barnraise_web.infra import events, jobs
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_manager
from barnraise_web.runs.models import Preparation, Run, Shard, Version
from barnraise_web.runs.paths.selectors import refuse_a_path
from barnraise_web.runs.services.entries import enter
from barnraise_web.runs.services.locking import announce, locked, shift

_OF_NO_USE_ONCE_CANCELLED = ("evaluate", "export", "graphs", "heal", "merge", "merge_slice")
"""Cancelling a run drops its jobs of these kinds.

Audits go on, since credit and verdicts depend on them.
"""


def start(
    preparation: Preparation, shards: Sequence[Shard], first: Version, **facts: object
) -> None:
    """Publish version 0 and open the first round. `facts` are the fields that preparing sets."""
    with locked(preparation.run_id) as run:
        if run.state != RunState.PREPARING:
            return
        preparation.save()
        Shard.objects.bulk_create(shards)
        vars(run).update(facts)  # The entry names them.
        enter(run, first, "start")
        first.save()
        shift(run, RunState.READY, head=first, **facts)
        keep_head(run)
        if not run.is_mixture:
            run.rounds.create(number=1, start=first)
        if run.is_blend:
            shift(run, RunState.FINISHING, started_at=timezone.now())
            wind_up(run, "a merged model is not trained")
        elif run.starts_itself:
            shift(run, RunState.RUNNING, started_at=timezone.now())
            events.tell([events.ALL_DEVICES], Wake())
        announce(run)


def may_discard(run: Run) -> bool:
    """Return whether the run may be deleted.

    That is so only if no device has worked for it, so that deleting it loses nothing.
    """
    return not (run.started_at or run.mixture_id) and run.state != RunState.PREPARING


def give_up(run_id: str) -> None:
    fail(int(run_id), "The site failed at preparing this run. Try again, or tell the operator.")


def fail(run_id: int, reason: str) -> None:
    with locked(run_id) as run:
        if run.state == RunState.PREPARING:
            shift(run, RunState.FAILED, note=reason, ended_at=timezone.now())
            transaction.on_commit(run.store.clear, robust=True)
            for path in run.parts:
                fail(path.pk, reason)
            announce(run)


def command(user: User, run_id: int, name: str) -> Run:
    """Start, pause, resume or cancel the run.

    After a pause, the leases that are out still merge.
    """
    with locked(run_id) as run:
        if (target := require_may_command(user, run, name)) == run.state:
            return run
        log(user, f"Set the run to {target}.", run.project, run.pk)
        steer = {RunState.CANCELLED: _cancel, RunState.PAUSED: pause}.get(target, set_going)
        steer(run)
        for part in run.parts:
            with locked(part.pk) as path:
                held_back = path.capped and target == RunState.RUNNING
                if name in commands_for(RunState(path.state)) and not held_back:
                    steer(path)
        return Run.objects.get(pk=run.pk)


def require_may_command(user: User, run: Run, name: str) -> RunState:
    """Return the state that the command leads to, or refuse if the user may not give it."""
    require_manager(user, run.project)
    if (target := obey(RunState(run.state), name)) != run.state:
        if run.mixture and name != "pause" and name in commands_for(RunState(run.mixture.state)):
            refuse_a_path(run, name)
        if target == RunState.RUNNING and run.capped:
            raise RefusedError(Code.WRONG_STATE, run.cap_note)
    return target


def _cancel(run: Run) -> None:
    shift(run, RunState.CANCELLED, note="", ended_at=timezone.now())
    wind_up(run, "the run was cancelled")
    jobs.drop(*_OF_NO_USE_ONCE_CANCELLED, run=run.pk)
    for heal in run.heals.filter(state__in=[HealState.WAITING, HealState.READY]):
        shift(heal, HealState.DROPPED)


def set_going(run: Run) -> None:
    shift(run, RunState.RUNNING, note="", started_at=run.started_at or timezone.now())
    events.tell([events.ALL_DEVICES], Wake())
    announce(run)


def pause(run: Run, note: str = "") -> None:
    shift(run, RunState.PAUSED, note=note)
    keep_head(run)
    announce(run, Wake())


def stop_training(run: Run) -> None:
    """Have a run whose budget is spent wait for its last audits and its evaluation."""
    shift(run, RunState.FINISHING)
    wind_up(run, "the run's budget was already spent")


def wind_up(run: Run, reason: str) -> None:
    """Leave no round open and no update waiting in a run that will merge no more."""
    for live in run.rounds.filter(state__in=[RoundState.OPEN, RoundState.MERGING]):
        shift(live, RoundState.DISCARDED, reason=reason, closed_at=timezone.now())
    for update in run.updates.filter(state__in=[UpdateState.ACCEPTED, UpdateState.MERGING]):
        shift(update, UpdateState.UNUSED, reason=reason, weight=None)
    keep_head(run)
    announce(run, RunEnded(run=run.pk))


def keep_head(run: Run) -> None:
    """Make the newest version a checkpoint, and have it evaluated."""
    if run.head and not run.head.checkpoint:
        run.head.checkpoint = True
        run.head.save(update_fields=["checkpoint"])
        jobs.enqueue("evaluate", run.head.pk, run.pk)


def record_evaluation(run: Run, version_id: int, measures: Measures) -> None:
    """Save the measures of a version's evaluation. The caller must hold the run's lock."""
    run.versions.filter(pk=version_id).update(
        held_out_loss=measures.loss,
        accuracy=measures.accuracy,
        samples=measures.samples,
        probe_losses=measures.probes,
    )
    announce(run)


def finish(run: Run) -> None:
    """Mark a run whose model is final as finished. The caller must hold the run's lock."""
    shift(run, RunState.FINISHED, ended_at=timezone.now())
    run.versions.filter(pk=run.newest.pk).update(finished_at=run.ended_at)
    announce(run)
