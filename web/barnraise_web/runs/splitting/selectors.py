"""This module says how the devices of a split model stand, in its pipelines or as its hosts."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby

from django.db.models import Q, QuerySet
from django.utils import timezone

from barnraise.coordination.memory import Load
from barnraise.protocol.stages import Span
from barnraise.protocol.wording import bytes_apart, counted
from barnraise_web.runs.models import Placement, Run
from barnraise_web.runs.selectors.access import still_welcome


@dataclass(frozen=True)
class StageView:
    span: Span
    placements: list[Placement]


def present_placements(run_id: int) -> QuerySet[Placement]:
    """Return the placements of the run's devices that are present.

    A host has no seat to be sent from, so it counts only while its account may help the run.
    """
    allowed = Q(pipeline__isnull=False) | still_welcome()
    return Placement.objects.filter(
        allowed, run__pk=run_id, device__present_until__gt=timezone.now()
    )


def stages_of(placements: list[Placement]) -> list[StageView]:
    """Return the stages of one pipeline, or of a run's hosts.

    The list is empty if the devices have no layout yet.
    """
    cuts: list[int] = next((each.cuts for each in placements if each.stage is not None), [])
    return [
        StageView(Span(first=cuts[n], end=cuts[n + 1]), [p for p in placements if p.stage == n])
        for n in range(len(cuts) - 1)
    ]


def pipelines_in(runs: Collection[int]) -> dict[int, list[list[Placement]]]:
    """Return the members of each pipeline that are present, by the run's id."""
    present = Placement.objects.filter(run__in=runs, device__present_until__gt=timezone.now())
    placements = present.exclude(pipeline=None).select_related("device__owner")
    ordered, pipelines = placements.order_by("run", "pipeline", "pk"), defaultdict(list)
    for (run, _), members in groupby(ordered, lambda each: (each.run_id, each.pipeline)):
        pipelines[run].append(list(members))
    return pipelines


def why_incomplete(run: Run, placements: list[Placement]) -> str | None:
    """Return what keeps these devices from holding the model between them, or None."""
    stages = stages_of(placements)
    for number, stage in enumerate(stages, 1):
        if not stage.placements:
            return (
                f"stage {number} of {len(stages)}, with {stage.span}, has no device, "
                "and the others cannot take it over"
            )
    if stages:
        return None
    offered, whole = bytes_apart(
        sum(placement.memory_bytes for placement in placements),
        Load.of(run.plan).least_bytes(on_card=False),
    )
    reason = f"the model needs more devices than the {counted(len(placements), 'device')} "
    reason += f"with {offered} that can hold a part of it and reach each other"
    if placements and placements[0].pipeline is None:
        return reason
    return f"{reason}. Whole, it needs {whole} of memory"
