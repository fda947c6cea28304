"""This module finds the modules of a model of paths, and its paths' priorities."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import or_

from django.db.models import F, Q

from barnraise.coordination.paths import path_priority
from barnraise.protocol.paths import Paths
from barnraise.protocol.resources import RunState
from barnraise_web.runs.models import Module, Run


def paths_of(mixture: Run | None) -> Paths:
    """Return the layout of a mixture's paths. The mixture must have been prepared."""
    assert mixture
    assert mixture.plan.paths
    return mixture.plan.paths


def modules_of(path: Run) -> list[Module]:
    """Return the path's modules, in order of level."""
    numbers = enumerate(paths_of(path.mixture).modules_of(path.path))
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
