"""What a run asks of a volunteer's device."""

from django.db.models import Avg, Count, Min, QuerySet, Sum

from barnraise.coordination.estimates import Demands, RoundCost, estimate_demands
from barnraise.coordination.pace import Pace
from barnraise.protocol.resources import RunState
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.access import runs_open_to, stop_on, stopped_runs, visible_runs
from barnraise_web.runs.selectors.progress import ready_paces

_RECENT_ROUNDS = 15


def runs_wanting_help(visitor: Visitor) -> QuerySet[Run]:
    """Those that a device of the visitor's could join now."""
    runs = visible_runs(visitor)
    if visitor.pk:
        runs = runs.filter(pk__in=runs_open_to(visitor.pk))
    else:
        runs = runs.filter(access="open")
    runs = runs.filter(state=RunState.RUNNING, path_count=0)
    return runs.exclude(pk__in=list(stopped_runs())).select_related("preparation")


def why_it_stands_still(run: Run) -> str | None:
    """What follows "this run", if it gives nobody a lease."""
    if not run.ended_at and (stop := stop_on(run)):
        return f"was stopped by the operator: {stop.reason.rstrip('.')}"
    words = {RunState.READY: "has yet to be started", RunState.FAILED: "has failed"}
    state = RunState(run.state)
    return None if state == RunState.RUNNING else words.get(state, f"is {state}")


def demands_of(run: Run) -> Demands:
    """Of a run that has been prepared, and is no blend. The newcomer is as fast as the site."""
    step_seconds = run.preparation.step_seconds
    newcomer = Pace(1 / step_seconds, 0) if step_seconds else None
    paces = [pace or newcomer for pace in [*ready_paces(run).values(), None]]
    data = run.training_shards.aggregate(shards=Count("pk"), data_bytes=Sum("size", default=0))
    return estimate_demands(run.plan, run.newest.position, _recent_rounds(run), paces, **data)


def _recent_rounds(run: Run) -> list[RoundCost]:
    merged = run.rounds.filter(result__patch_size__gt=0, heal=None).order_by("-number")
    recent = list(merged.values_list("pk", flat=True)[:_RECENT_ROUNDS])
    rows = (
        run.updates.filter(round__in=recent)
        .order_by()
        .values_list("round__opened_at", "round__result__created_at", "round__result__patch_size")
        .annotate(Min("lease__issued_at"), Sum("steps"), Avg("size"))
    )
    # A round that waits for its first device has not begun.
    return [
        RoundCost((ended - max(opened, leased)).total_seconds(), steps, update_bytes, patch_bytes)
        for opened, ended, patch_bytes, leased, steps, update_bytes in rows
    ]
