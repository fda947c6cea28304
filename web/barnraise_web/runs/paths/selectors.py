"""This module reads models of paths, and refuses what a mixture or a path cannot do."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

from django.db.models import F, Q, QuerySet

from barnraise.coordination.paths import path_priority
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Blob
from barnraise.protocol.paths import Paths
from barnraise.protocol.resources import RunState
from barnraise_web.runs.models import Module, Run


def paths_of(run: Run) -> Paths:
    """Return the layout of the paths, given a prepared mixture or one of its paths."""
    assert run.root.plan.paths
    return run.root.plan.paths


def modules_of(path: Run) -> list[Module]:
    """Return the path's modules, in order of level."""
    numbers = enumerate(paths_of(path).modules_of(path.path))
    used = reduce(or_, (Q(level=level, number=number) for level, number in numbers))
    return list(Module.objects.filter(used, mixture=path.mixture_id))


def rounds_in(modules: Sequence[Module]) -> int:
    return sum(module.rounds for module in modules)


def path_priorities(runs: Sequence[Run]) -> dict[int, float]:
    """Return the part of its mixture's priority that each path among the runs gets, by id."""
    if not (paths := [run for run in runs if run.mixture_id]):
        return {}
    running = Run.objects.filter(
        mixture__in={run.mixture_id for run in paths}, state=RunState.RUNNING
    )
    spent = defaultdict[int | None, list[int]](list)
    for mixture, steps in running.values_list(
        "mixture", F("head__steps") - F("head__refunded_steps")
    ):
        spent[mixture].append(steps)
    return {
        run.pk: path_priority(
            run.progress,
            [steps / run.plan.total_steps for steps in spent[run.mixture_id]] or [run.progress],
        )
        for run in paths
    }


def name_of(run: Run) -> str | None:
    """Return the run's name among the paths of its mixture, or None if it is not a path."""
    return paths_of(run).name_of(run.path) if run.mixture else None


def sharers_of(run: Run) -> QuerySet[Run]:
    """Return the other runs that move any of this run's modules."""
    if not (run.mixture and (paths := run.mixture.plan.paths)):
        return Run.objects.none()
    modules = enumerate(paths.modules_of(run.path))
    users = {path for pair in modules for path in paths.users_of(*pair)}
    return run.mixture.paths.filter(path__in=users - {run.path})


def shared_blobs(run: Run) -> list[Blob]:
    """Return the router, the base and the modules of a prepared mixture. Other runs have none."""
    if not (run.is_mixture and run.head_id):
        return []
    base = [run.plan.origin.weights] if run.plan.origin and run.plan.blueprint.base else []
    return [run.routing.router, *base, *(module.blob for module in run.modules.all())]


def read_paths_of(runs: Iterable[Run]) -> None:
    """Fill in `parts` for all the models of paths among the runs, with one query."""
    if unread := [run for run in runs if run.is_mixture and "parts" not in vars(run)]:
        paths = Run.objects.filter(mixture__in=unread).select_related("head").order_by("path")
        for mixture in unread:
            mixture.parts = [path for path in paths if path.mixture_id == mixture.pk]


def refuse_a_path(run: Run, verb: str) -> None:
    if run.mixture_id:
        reason = f"It is a path of run {run.mixture_id}. {verb.capitalize()} that run instead."
        raise RefusedError(Code.WRONG_STATE, reason)


def refuse_a_mixture(run: Run) -> None:
    if run.is_mixture:
        raise RefusedError(
            Code.WRONG_STATE,
            f"Run {run.pk} is a model of paths, and each path is a run with its own versions. "
            f"Choose one of those: {', '.join(str(path.pk) for path in run.parts)}.",
        )
