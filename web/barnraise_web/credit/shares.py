"""This module works out whose work is in a model, and how much of it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from uuid import UUID

from django.apps import apps
from django.db.models import Exists, F, FloatField, OuterRef, Q, QuerySet, Sum

from barnraise.coordination.states import UpdateState
from barnraise.coordination.verdicts import Finding
from barnraise.protocol.statement import Contributor
from barnraise_web.runs.models import Hand, Run, Update, Version
from barnraise_web.runs.selectors.lineage import Lineage

_KEYS_AT_ONCE = 10_000

_Steps = Counter[tuple[int, UUID, str]]
"""This counter holds steps by run, device and the shown name of the device's account."""
_Replayed = Counter[tuple[int, bool]]
"""This counter holds steps by run, and by whether an audit found them sound."""


@dataclass(frozen=True)
class Shares:
    people: list[Contributor]
    """The people who did the most work come first."""
    devices: int
    replayed: float
    """Audits did this share of the arithmetic again and found it sound.

    It is rounded down to 1%.
    """


def shares_in(versions: Collection[Version]) -> Shares:
    """Return who did how much of the work in the versions.

    An update counts once, however many of the versions hold it.
    """
    plans = {version.run_id: version.run.plan for version in versions}
    authors, by_replay = _Steps(), _Replayed()
    for merged, taken_out in _updates_in(versions):
        authors += _steps_of(merged) - sum(map(_steps_of, taken_out), _Steps())
        by_replay += _by_replay(merged) - sum(map(_by_replay, taken_out), _Replayed())
    tokens, operations, work_held = Counter[str](), Counter[str](), Counter[bool]()
    for (run, _, account), steps in authors.items():
        tokens[account] += (read := steps * plans[run].step_tokens)
        operations[account] += read * plans[run].blueprint.operations_per_token
    for (run, replayed), steps in by_replay.items():
        plan = plans[run]
        work_held[replayed] += steps * plan.step_tokens * plan.blueprint.operations_per_token
    total, devices = operations.total(), {device for _, device, _ in authors}
    people = [
        Contributor(account=name, tokens=tokens[name], operations=work, share=work / total)
        for name, work in sorted(operations.items(), key=lambda row: (-row[1], row[0]))
    ]
    return Shares(people, len(devices), 100 * work_held[True] // max(work_held.total(), 1) / 100)


def _updates_in(
    versions: Collection[Version],
) -> Iterator[tuple[QuerySet[Update], list[QuerySet[Update]]]]:
    """Yield the updates merged on the way to the versions, with those that heals took out.

    The last version of a run that never went back holds all that was merged. Such runs are read
    together, since a tree can have thousands.
    """
    merged = Update.objects.filter(state=UpdateState.MERGED)
    ended = Run.objects.filter(head__in=versions, ended_at__isnull=False)
    entire = set(ended.filter(head__era=0, heals=None).values_list("pk", flat=True))
    yield merged.filter(run__in=entire), []
    numbers = defaultdict[Run, list[int]](list)
    for version in versions:
        if version.run_id not in entire:
            numbers[version.run].append(version.number)
    for run, held in numbers.items():
        lineage, within = Lineage(run), Q()
        for span in _spans(lineage, held):
            within |= Q(round__number__range=span)
        own, gone = merged.filter(within, run=run), list(lineage.taken_out_of(held))
        starts = range(0, len(gone), _KEYS_AT_ONCE)
        yield own, [own.filter(pk__in=gone[first : first + _KEYS_AT_ONCE]) for first in starts]


def _by_replay(updates: QuerySet[Update]) -> _Replayed:
    passed = Exists(
        apps.get_model("trust", "Audit").objects.filter(
            update=OuterRef("pk"), finding=Finding.SOUND
        )
    )
    rows = updates.order_by().values_list("run").annotate(Sum("steps"))
    sound, every = dict(rows.filter(passed)), dict(rows)
    unplayed = {(run, False): steps - sound.get(run, 0) for run, steps in every.items()}
    return Counter(unplayed | {(run, True): steps for run, steps in sound.items()})


def _spans(lineage: Lineage, numbers: Collection[int]) -> Iterator[tuple[int, int]]:
    """Yield the first and last number of each unbroken span of versions that lead to `numbers`.

    A rollback leaves a gap between two spans.
    """
    lines = [lineage.line_to(number) for number in numbers]
    for kept, run_of in groupby(range(max(numbers) + 1), lambda n: any(n in one for one in lines)):
        if kept:
            span = list(run_of)
            yield span[0], span[-1]


def _steps_of(updates: QuerySet[Update]) -> _Steps:
    """Count the updates' steps by run, device and account.

    Work that was found false counts for nobody, even in a version from before its heal.
    """
    updates = updates.exclude(award__void=True).order_by()
    alone = updates.filter(lease__pipeline_data__isnull=True)
    rows = alone.values_list("run", "lease__device", "lease__device__owner__shown_as")
    steps = _Steps({(run, device, name): n for run, device, name, n in rows.annotate(Sum("steps"))})
    hands = Hand.objects.filter(lease__update__in=updates).order_by()
    shared = Sum(F("share") * F("lease__update__steps"), output_field=FloatField())
    shares = hands.values_list("lease__run", "device", "device__owner__shown_as")
    for run, device, name, total in shares.annotate(n=shared):
        steps[run, device, name] += round(total)
    return +steps
