"""A run from its recipe to its end."""

import math
from collections.abc import Sequence

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from barnraise.coordination.memory import site_memory_bytes
from barnraise.coordination.states import HealState, RoundState, UpdateState, obey
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.plan import Plan, make_plan
from barnraise.protocol.recipe import Recipe, parse_recipe
from barnraise.protocol.resources import RunState
from barnraise.protocol.sockets import RunEnded, Wake
from barnraise.protocol.wording import short_bytes, short_count
from barnraise.protocol.work import Measures
from barnraise_web.accounts.models import User
from barnraise_web.datasets.models import DataFile
from barnraise_web.datasets.services import forget_file
from barnraise_web.infra import events, jobs
from barnraise_web.projects.models import Project
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_manager, require_may_add
from barnraise_web.runs.models import Run, Shard, Version
from barnraise_web.runs.services.locking import announce, locked, shift

MAX_LIVE_RUNS = 20


def create_run(user: User, project: Project, recipe: Recipe) -> Run:
    """Start a run. `recipe.data.files` names files of the project."""
    require_may_add(user, project)
    data_bytes = sum(file.size for file in files_named(project, recipe.data.files))
    plan = make_plan(recipe, data_bytes)
    if data_bytes <= plan.step_tokens:  # Preparing makes the exact count; this is the plain case.
        raise RefusedError(
            Code.BAD_DATA,
            f"data.files: {short_bytes(data_bytes)} is too little text for even one step.",
        )
    return _add_run(project, recipe, plan)


def fork_run(user: User, checkpoint: Version, name: str, tokens: int) -> Run:
    """Start a run that trains so many more tokens from a checkpoint, on its run's text."""
    parent = checkpoint.run
    require_may_add(user, parent.project)
    if parent.withdrawals.filter(done=False).exists():
        raise RefusedError(Code.WRONG_STATE, "Text is being withdrawn. Try again in a moment.")
    steps = checkpoint.position.spent + math.ceil(tokens / parent.plan.step_tokens)
    plan = parent.plan.model_copy(update={"tokens": steps * parent.plan.step_tokens})
    trust = {"access": parent.access, "audits": plan.audited}
    recipe = parse_recipe(parent.recipe | {"name": name, "trust": trust})
    with transaction.atomic():
        run = _add_run(parent.project, recipe, plan, checkpoint)
        run.barred.set(parent.barred.all())
        log(user, f"Forked run {run.pk} from {checkpoint}.", parent.project, parent.pk)
    return run


@transaction.atomic
def _add_run(project: Project, recipe: Recipe, plan: Plan, origin: Version | None = None) -> Run:
    check_fit(plan)
    if project.runs.filter(ended_at=None).count() >= MAX_LIVE_RUNS:
        raise RefusedError(
            Code.TOO_LARGE,
            f"A project can have {MAX_LIVE_RUNS} unfinished runs. Cancel one, or wait.",
        )
    run = project.runs.create(
        name=recipe.name or f"Run {project.runs.count() + 1}",
        recipe=recipe.model_dump(mode="json", exclude_none=True),
        plan_data=plan.model_dump(mode="json"),
        access=recipe.trust.access,
        forked_from=origin,
    )
    jobs.enqueue("fork" if origin else "prepare", run.pk)
    return run


def files_named(project: Project, names: Sequence[str]) -> list[DataFile]:
    files = {file.name: file for file in project.files.all()}
    if missing := [name for name in names if name not in files]:
        raise RefusedError(
            Code.BAD_RECIPE, f"data.files: the project has no file {missing[0]!r}. Upload it first."
        )
    return [files[name] for name in names]


@transaction.atomic
def delete_file(user: User, file: DataFile) -> None:
    """Runs that have started keep the shards that they made from it."""
    require_manager(user, file.project)
    for run in file.project.runs.filter(state=RunState.PREPARING, forked_from=None):
        if file.name in run.recipe["data"]["files"]:
            raise RefusedError(
                Code.WRONG_STATE, f"The run {run.name} is reading {file.name}. Wait, or cancel it."
            )
    forget_file(file)


def check_fit(plan: Plan) -> None:
    if (needed := site_memory_bytes(plan)) > settings.WORK_MEMORY_BYTES:
        raise RefusedError(
            Code.BAD_RECIPE,
            f"model: merging {short_count(plan.architecture.parameters)} parameters takes "
            f"{short_bytes(needed)} of memory, and this site allows "
            f"{short_bytes(settings.WORK_MEMORY_BYTES)}. Choose a smaller model or context.",
        )


def start(run_id: int, shards: Sequence[Shard], first: Version, **facts: object) -> None:
    """Publish version 0 and open the first round. `facts` are the fields that preparing sets."""
    with locked(run_id) as run:
        if run.state != RunState.PREPARING:
            return
        Shard.objects.bulk_create(shards)
        first.save()
        shift(run, RunState.RUNNING, head=first, **facts)
        keep_head(run)
        run.rounds.create(number=1, start=first)
        events.tell([events.ALL_DEVICES], Wake())
        announce(run)


def fail(run_id: int, reason: str) -> None:
    with locked(run_id) as run:
        if run.state == RunState.PREPARING:
            shift(run, RunState.FAILED, note=reason, ended_at=timezone.now())
            announce(run)


def command(user: User, run_id: int, name: str) -> Run:
    """Pause, resume or cancel. After a pause, the leases that are out still come in and merge."""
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
        held_out_loss=measures.loss, sample=measures.sample, probe_losses=measures.probes
    )
    announce(run)


def finish(run: Run) -> None:
    """For a locked run whose model is final."""
    shift(run, RunState.FINISHED, ended_at=timezone.now())
    announce(run)
