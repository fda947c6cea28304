"""The modules of a model of paths, and its paths' priorities."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import or_

from django.db.models import F, Q

from barnraise.coordination.paths import path_priority
from barnraise.protocol.paths import Paths
from barnraise.protocol.resources import RunState
from barnraise_web.runs.models import Module, Run


def paths_of(whole: Run | None) -> Paths:
    """Of one that has been prepared."""
    assert whole
    assert whole.plan.paths
    return whole.plan.paths


def modules_of(path: Run) -> list[Module]:
    """By level."""
    numbers = enumerate(paths_of(path.whole).modules_of(path.path))
    used = reduce(or_, (Q(level=level, number=number) for level, number in numbers))
    return list(Module.objects.filter(used, whole=path.whole_id))


def rounds_in(modules: Sequence[Module]) -> int:
    return sum(module.rounds for module in modules)


def path_priorities(runs: Sequence[Run]) -> dict[int, float]:
    """For the paths among them: each one's part of its whole's priority."""
    if not (paths := [run for run in runs if run.whole_id]):
        return {}
    running = Run.objects.filter(whole__in={run.whole_id for run in paths}, state=RunState.RUNNING)
    spent = defaultdict[int | None, list[int]](list)
    for whole, steps in running.values_list("whole", F("head__steps") - F("head__refunded_steps")):
        spent[whole].append(steps)
    return {
        run.pk: path_priority(
            run.progress,
            [steps / run.plan.total_steps for steps in spent[run.whole_id]] or [run.progress],
        )
        for run in paths
    }
