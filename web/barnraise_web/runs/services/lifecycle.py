"""A run from its first version to its end."""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from barnraise.coordination.states import HealState, RoundState, UpdateState, obey
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.recipe import parse_recipe
from barnraise.protocol.resources import RunState
from barnraise.protocol.sockets import RunEnded, Wake
from barnraise.protocol.work import Measures
from barnraise_web.accounts.models import User
from barnraise_web.datasets.models import DataFile
from barnraise_web.datasets.services import forget_file
from barnraise_web.infra import events, jobs
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_manager
from barnraise_web.runs.models import Preparation, Run, Shard, Version
from barnraise_web.runs.services.locking import announce, locked, shift


@transaction.atomic
def delete_file(user: User, file: DataFile) -> None:
    """Runs that have started keep the shards that they made from it."""
    require_manager(user, file.project)
    for run in file.project.runs.filter(state=RunState.PREPARING, forked_from=None):
        recipe = parse_recipe(run.recipe)
        if file.name in (recipe.model.pretrained, *(source.path for source in recipe.data.sources)):
            raise RefusedError(
                Code.WRONG_STATE, f"The run {run.name} is reading {file.name}. Wait, or cancel it."
            )
    forget_file(file)


def start(
    preparation: Preparation, shards: Sequence[Shard], first: Version, **facts: object
) -> None:
    """Publish version 0 and open the first round. `facts` are the fields that preparing sets."""
    with locked(preparation.run_id) as run:
        if run.state != RunState.PREPARING:
            return
        preparation.save()
        Shard.objects.bulk_create(shards)
        first.save()
        shift(run, RunState.READY, head=first, **facts)
        keep_head(run)
        run.rounds.create(number=1, start=first)
        if run.comparison_data:
            shift(run, RunState.FINISHING)
            wind_up(run, "a merged model is not trained")
        elif run.starts_itself:
            shift(run, RunState.RUNNING)
            events.tell([events.ALL_DEVICES], Wake())
        announce(run)


def discard(user: User, run_id: int) -> None:
    """Delete a run that no device has worked for."""
    with locked(run_id) as run:
        require_manager(user, run.project)
        if not may_discard(run):
            raise RefusedError(Code.WRONG_STATE, "Only a run that never started can be discarded.")
        Run.objects.filter(pk=run.pk).update(head=None)
        run.rounds.all().delete()
        transaction.on_commit(run.store.clear)
        run.delete()


def may_discard(run: Run) -> bool:
    return run.state == RunState.READY or bool(run.ended_at and not run.head)


def fail(run_id: int, reason: str) -> None:
    with locked(run_id) as run:
        if run.state == RunState.PREPARING:
            shift(run, RunState.FAILED, note=reason, ended_at=timezone.now())
            transaction.on_commit(run.store.clear)
            announce(run)


def command(user: User, run_id: int, name: str) -> Run:
    """Start, pause, resume or cancel. After a pause, the leases that are out still merge."""
    with locked(run_id) as run:
        require_manager(user, run.project)
        target = obey(RunState(run.state), name)
        if target == run.state:
            return run
        log(user, f"Set the run to {target}.", run.project, run.pk)
        if target == RunState.CANCELLED:
            shift(run, target, note="", ended_at=timezone.now())
            wind_up(run, "the run was cancelled")
            for heal in run.heals.filter(state__in=[HealState.WAITING, HealState.READY]):
                shift(heal, HealState.DROPPED)
        elif target == RunState.PAUSED:
            pause(run)
        else:
            shift(run, target, note="")
            events.tell([events.ALL_DEVICES], Wake())
            announce(run)
        return run


def pause(run: Run, note: str = "") -> None:
    shift(run, RunState.PAUSED, note=note)
    keep_head(run)
    announce(run, Wake())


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
        jobs.enqueue("evaluate", run.head.pk)


def record_evaluation(run: Run, version_id: int, measures: Measures) -> None:
    """For a locked run."""
    run.versions.filter(pk=version_id).update(
        held_out_loss=measures.loss,
        accuracy=measures.accuracy,
        samples=measures.samples,
        probe_losses=measures.probes,
    )
    announce(run)


def finish(run: Run) -> None:
    """For a locked run whose model is final."""
    shift(run, RunState.FINISHED, ended_at=timezone.now())
    announce(run)
