"""Whose work is in a model, and how much of it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from uuid import UUID

from django.db.models import F, FloatField, Q, QuerySet, Sum

from barnraise.coordination.states import UpdateState
from barnraise.coordination.verdicts import Finding
from barnraise.protocol.statement import Contributor
from barnraise_web.runs.models import Hand, Run, Update, Version
from barnraise_web.runs.selectors.lineage import Lineage

_KEYS_AT_ONCE = 10_000

_Steps = Counter[tuple[UUID, str]]
"""By device and the name of its account."""


@dataclass(frozen=True)
class Shares:
    people: list[Contributor]
    """Most work first."""
    devices: int
    replayed: float
    """The share of the arithmetic that an audit did again and found sound, rounded down to 1%."""


def shares_in(versions: Iterable[Version]) -> Shares:
    """An update counts once, however many of the versions hold it."""
    numbers = defaultdict[Run, list[int]](list)
    for version in versions:
        numbers[version.run].append(version.number)
    tokens, operations, devices = Counter[str](), Counter[str](), set()
    work_held = Counter[bool]()  # By whether it was replayed.
    for run, held in numbers.items():
        authors, by_replay = _steps_in(run, held)
        step_operations = run.plan.step_tokens * run.plan.blueprint.operations_per_token
        work_held.update({key: steps * step_operations for key, steps in by_replay.items()})
        for (device, account), steps in authors.items():
            devices.add(device)
            tokens[account] += (read := steps * run.plan.step_tokens)
            operations[account] += read * run.plan.blueprint.operations_per_token
    total = operations.total()
    people = [
        Contributor(account=name, tokens=tokens[name], operations=work, share=work / total)
        for name, work in sorted(operations.items(), key=lambda row: (-row[1], row[0]))
    ]
    return Shares(people, len(devices), 100 * work_held[True] // max(work_held.total(), 1) / 100)


def _steps_in(run: Run, numbers: Collection[int]) -> tuple[_Steps, Counter[bool]]:
    """Everyone's steps, and all the steps in the weights by whether they were replayed.

    Work that was found false counts for nobody, even in a version from before its heal.
    """
    lineage, within = Lineage(run), Q()
    for span in _spans(lineage, numbers):
        within |= Q(round__number__range=span)
    merged = run.updates.filter(within, state=UpdateState.MERGED)
    steps, by_replay = _sum(merged.exclude(award__void=True)), _by_replay(run, merged)
    gone = list(lineage.taken_out_of(numbers))
    for first in range(0, len(gone), _KEYS_AT_ONCE):
        taken_out = merged.filter(pk__in=gone[first : first + _KEYS_AT_ONCE])
        steps -= _sum(taken_out.exclude(award__void=True))
        by_replay -= _by_replay(run, taken_out)
    return steps, by_replay


def _by_replay(run: Run, updates: QuerySet[Update]) -> Counter[bool]:
    passed = Q(pk__in=run.audits.filter(finding=Finding.SOUND).values("update"))
    sums = updates.aggregate(
        all=Sum("steps", default=0), sound=Sum("steps", filter=passed, default=0)
    )
    return Counter({True: sums["sound"], False: sums["all"] - sums["sound"]})


def _spans(lineage: Lineage, numbers: Collection[int]) -> Iterator[tuple[int, int]]:
    """Of the versions that those come from. A rollback leaves a gap."""
    lines = [lineage.line_to(number) for number in numbers]
    for kept, run_of in groupby(range(max(numbers) + 1), lambda n: any(n in one for one in lines)):
        if kept:
            span = list(run_of)
            yield span[0], span[-1]


def _sum(updates: QuerySet[Update]) -> _Steps:
    alone = updates.filter(lease__crew_data__isnull=True).order_by()
    rows = alone.values_list("lease__device", "lease__device__owner__shown_as")
    steps = Counter({(device, name): total for device, name, total in rows.annotate(Sum("steps"))})
    hands = Hand.objects.filter(lease__update__in=updates).order_by()
    shared = Sum(F("share") * F("lease__update__steps"), output_field=FloatField())
    for device, name, total in hands.values_list("device", "device__owner__shown_as").annotate(
        n=shared
    ):
        steps[device, name] += round(total)
    return +steps
