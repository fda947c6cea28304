"""This module says what a run asks of a volunteer's device."""

from collections import defaultdict
from collections.abc import Sequence

from django.db.models import Avg, Count, F, Min, QuerySet, Sum

from barnraise.coordination.estimates import Demands, RoundCost, estimate_demands
from barnraise.coordination.pace import Pace
from barnraise.protocol.resources import RunState
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.models import Round, Run, Shard, Update
from barnraise_web.runs.selectors.access import runs_open_to, stop_on, stopped_runs, visible_runs
from barnraise_web.runs.selectors.progress import ready_paces_in

_RECENT_ROUNDS = 15


def runs_wanting_help(visitor: Visitor) -> QuerySet[Run]:
    """Return the runs that one of the visitor's devices could join now."""
    runs = visible_runs(visitor)
    if visitor.pk:
        runs = runs.filter(pk__in=runs_open_to(visitor.pk))
    else:
        runs = runs.filter(access="open")
    runs = runs.with_rounds().filter(state=RunState.RUNNING)
    return runs.exclude(pk__in=list(stopped_runs())).select_related("preparation")


def why_it_stands_still(run: Run) -> str | None:
    """Return why the run gives nobody a lease, in words that follow "this run", or None."""
    if not run.ended_at and (stop := stop_on(run)):
        return f"was stopped by the operator: {stop.reason.rstrip('.')}"
    words = {RunState.READY: "has yet to be started", RunState.FAILED: "has failed"}
    state = RunState(run.state)
    return None if state == RunState.RUNNING else words.get(state, f"is {state}")


def demands_of(run: Run) -> Demands:
    return demands_of_each([run])[run]


def demands_of_each(runs: Sequence[Run]) -> dict[Run, Demands]:
    """Return what each run would ask of a new device that is as fast as the site.

    The runs must have been prepared, and none may be a blend.
    """
    paces, rounds = ready_paces_in(runs), _recent_rounds(runs)
    shards = Shard.objects.filter(
        run__in=runs, held_out=False, edition=F("run__edition"), deal=F("run__deal")
    )
    totals = shards.order_by().values_list("run").annotate(Count("pk"), Sum("size"))
    data = {key: (count, size) for key, count, size in totals}

    def estimate(run: Run) -> Demands:
        step_seconds = run.preparation.step_seconds
        newcomer = Pace(1 / step_seconds, 0) if step_seconds else None
        crowd = [pace or newcomer for pace in [*paces[run.pk].values(), None]]
        count, size = data.get(run.pk, (0, 0))
        return estimate_demands(
            run.plan, run.newest.position, rounds[run.pk], crowd, shards=count, data_bytes=size
        )

    return {run: estimate(run) for run in runs}


def _recent_rounds(runs: Sequence[Run]) -> dict[int, list[RoundCost]]:
    recent = Round.objects.filter(
        run__in=runs,
        number__gt=F("run__head__number") - _RECENT_ROUNDS,
        result__patch_size__gt=0,
        heal=None,
    )
    rows = (
        Update.objects.filter(round__in=recent)
        .order_by()
        .values_list(
            "run", "round__opened_at", "round__result__created_at", "round__result__patch_size"
        )
        .annotate(Min("lease__issued_at"), Sum("steps"), Avg("size"))
    )
    costs = defaultdict(list)
    for run, opened, ended, patch_bytes, leased, steps, update_bytes in rows:
        # A round that waits for its first device has not begun.
        seconds = (ended - max(opened, leased)).total_seconds()
        costs[run].append(RoundCost(seconds, steps, update_bytes, patch_bytes))
    return costs
