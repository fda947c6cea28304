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
    replayed = 0
    for run, held in numbers.items():
        authors, sound_steps = _steps_in(run, held)
        replayed += sound_steps * run.plan.step_tokens * run.plan.blueprint.operations_per_token
        for (device, account), steps in authors.items():
            devices.add(device)
            tokens[account] += (read := steps * run.plan.step_tokens)
            operations[account] += read * run.plan.blueprint.operations_per_token
    total = operations.total()
    people = [
        Contributor(account=name, tokens=tokens[name], operations=work, share=work / total)
        for name, work in sorted(operations.items(), key=lambda row: (-row[1], row[0]))
    ]
    return Shares(people, len(devices), min(100 * replayed // max(total, 1), 100) / 100)


def _steps_in(run: Run, numbers: Collection[int]) -> tuple[_Steps, int]:
    """Everyone's steps, and how many of them were replayed.

    Work that was found false counts for nobody, even in a version from before its heal.
    """
    lineage, within = Lineage(run), Q()
    for span in _spans(lineage, numbers):
        within |= Q(round__number__range=span)
    merged = run.updates.filter(within, state=UpdateState.MERGED).exclude(award__void=True)
    steps, sound, gone = _sum(merged), _sound(run, merged), list(lineage.taken_out_of(numbers))
    for first in range(0, len(gone), _KEYS_AT_ONCE):
        taken_out = merged.filter(pk__in=gone[first : first + _KEYS_AT_ONCE])
        steps, sound = steps - _sum(taken_out), sound - _sound(run, taken_out)
    return steps, sound


def _sound(run: Run, updates: QuerySet[Update]) -> int:
    passed = updates.filter(pk__in=run.audits.filter(finding=Finding.SOUND).values("update"))
    return int(passed.aggregate(total=Sum("steps", default=0))["total"])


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
