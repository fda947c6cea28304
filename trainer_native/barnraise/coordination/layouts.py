"""This module cuts a model into stages, and places devices in them.

docs/splitting.md states the rules.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise, product

from barnraise.coordination.stage_memory import MOST_REPLICAS, StageLoad
from barnraise.protocol.stages import MAX_PIPELINE

USUAL_OPERATIONS_PER_SECOND = 5e10
_USUAL_LINK = 0.05, 5e6
_NO_LINK_SECONDS = 1e9
_WORTH_A_MOVE, _WORTH_NEW_CUTS = 0.85, 0.6
"""A change is worth making if it cuts a step's time to under this share of what it is now.

A move costs one device a download, and new cuts cost every device one.
"""
_MOST_MOVES = 8


@dataclass(frozen=True)
class Helper:
    name: str
    memory_bytes: int
    disk_bytes: float = math.inf
    operations_per_second: float = USUAL_OPERATIONS_PER_SECOND
    links: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Each link to another device has its round trip in seconds, and its bytes a second.

    The bytes are 0 where there is no link.
    """


@dataclass(frozen=True)
class Layout:
    cuts: tuple[int, ...]
    """Stage n has the layers from `cuts[n]` up to `cuts[n + 1]`."""
    stages: tuple[tuple[str, ...], ...]

    @property
    def spans(self) -> list[tuple[int, int]]:
        return list(pairwise(self.cuts))

    @property
    def places(self) -> dict[str, int]:
        return {name: number for number, stage in enumerate(self.stages) for name in stage}

    @property
    def lone(self) -> int:
        """Return how many stages one device's loss would empty."""
        return sum(len(stage) < 2 for stage in self.stages)

    def placing(self, moves: Mapping[str, int | None]) -> "Layout":
        places = dict[str, int | None](self.places) | dict(moves)
        stages = (sorted(n for n in places if places[n] == s) for s in range(len(self.stages)))
        return Layout(self.cuts, tuple(map(tuple, stages)))


class Planner:
    def __init__(self, load: StageLoad, helpers: Sequence[Helper]) -> None:
        self._load, self._helpers = load, {helper.name: helper for helper in helpers[:MAX_PIPELINE]}
        self._most = MOST_REPLICAS if load.batch else MAX_PIPELINE

    def plan(self, current: Layout | None = None) -> Layout | None:
        """Return the layout to use, or None if the devices cannot hold the model.

        Devices that the layout leaves out are spare.
        """
        kept = current and self._settled(current)
        fewest = 2 if self._load.batch else 1
        counts = range(fewest, min(len(self._helpers), self._load.layers) + 1)
        tries = sorted(filter(None, map(self._fresh, counts)), key=self._badness)
        fresh = tries and self._settled(tries[0])
        if not (kept and fresh):
            return kept or fresh or None
        (*kept_faults, kept_seconds), (*faults, seconds) = map(self._badness, (kept, fresh))
        return fresh if (faults, seconds / _WORTH_NEW_CUTS) < (kept_faults, kept_seconds) else kept

    def fallbacks(self, layout: Layout) -> dict[str, Layout | None]:
        """Return, for each device, the layout without it, with the same cuts if possible."""
        found = {}
        for name, stage in layout.places.items():
            rest = layout.placing({name: None})
            others = [helper for helper in self._helpers.values() if helper.name != name]
            found[name] = rest if rest.stages[stage] else Planner(self._load, others).plan(rest)
        return found

    def step_seconds(self, layout: Layout) -> float:
        """Estimate the seconds that one step takes with this layout.

        That is the time of the slowest stage or boundary, of filling the pipeline, and of summing
        gradients.
        """
        load, stages = self._load, list(zip(layout.spans, layout.stages, strict=True))
        busy = [load.operations(*span) / self._speed(names) for span, names in stages]
        delay = 0.0
        for before, after in pairwise(layout.stages):
            links = [self._link(*pair) for pair in product(before, after)]
            each = load.boundary_bytes / len(links)
            busy.append(max(each * seconds_per_byte for _, seconds_per_byte in links))
            delay += max(round_trip for round_trip, _ in links)
        summing = [
            round_trip / 2 + (len(names) - 1) * load.sum_bytes(*span) * seconds_per_byte
            for span, names in stages
            for round_trip, seconds_per_byte in (self._link(*p) for p in combinations(names, 2))
            if load.batch
        ]
        return (
            max(busy)
            + (sum(busy) - max(busy)) / load.micro_batches
            + delay
            + max(summing, default=0)
        )

    def _badness(self, layout: Layout) -> tuple[int, bool, int, float]:
        """Return a key that sorts better layouts first.

        Empty stages, missing links and lone devices, in that order, count before any time.
        """
        if empty := sum(not stage for stage in layout.stages):
            return empty, True, layout.lone, math.inf
        seconds = self.step_seconds(layout)
        return 0, seconds >= _NO_LINK_SECONDS, layout.lone, seconds

    def _settled(self, layout: Layout) -> Layout | None:
        """Return the layout with the same cuts, after the moves that are worth making.

        The result is None if a stage is still empty or a link is missing.
        """
        gone = (
            name for name, stage in layout.places.items() if not self._fits(name, layout, stage)
        )
        layout = layout.placing(dict.fromkeys(gone))
        for name in sorted(self._helpers.keys() - layout.places.keys()):
            stages = (s for s in range(len(layout.stages)) if self._has_room(name, layout, s))
            choices = [layout.placing({name: stage}) for stage in stages]
            layout = min([*choices, layout], key=self._badness)
        for _ in range(_MOST_MOVES):
            best = min(self._neighbours(layout), key=self._badness, default=layout)
            (*faults, seconds), (*faults_now, seconds_now) = map(self._badness, (best, layout))
            if (faults, seconds / _WORTH_A_MOVE) >= (faults_now, seconds_now):
                break
            layout = best
        return None if any(self._badness(layout)[:2]) else layout

    def _neighbours(self, layout: Layout) -> Iterator[Layout]:
        places = layout.places
        for name in self._helpers:
            yield layout.placing({name: None})
            for stage in range(len(layout.stages)):
                if self._has_room(name, layout, stage):
                    yield layout.placing({name: stage})
        for one, other in combinations(self._helpers, 2):
            swap = {one: places.get(other), other: places.get(one)}
            fit = (stage is None or self._fits(name, layout, stage) for name, stage in swap.items())
            if swap[one] != swap[other] and all(fit):
                yield layout.placing(swap)

    def _fresh(self, count: int) -> Layout | None:
        """Return a new layout of `count` stages, or None if none fits.

        Devices of like memory share a stage, and the largest take the two ends.
        """
        names = sorted(self._helpers, key=lambda n: (-self._helpers[n].memory_bytes, n))
        for used in range(min(len(names), count * self._most), count - 1, -1):
            edges = [used * number // count for number in range(count + 1)]
            groups = [tuple(sorted(names[a:b])) for a, b in pairwise(edges)]
            stages = (*groups[1:], groups[0])
            if cuts := self._cut(stages):
                return Layout(cuts, stages)
        return None

    def _cut(self, stages: Sequence[Sequence[str]]) -> tuple[int, ...] | None:
        """Return the cuts that share the layers among these stages, or None if they do not fit.

        Each further layer goes to the stage that is then done soonest, of those with room.
        """
        layers, last, sizes = self._load.layers, len(stages) - 1, [1] * len(stages)

        def span(number: int, more: int) -> tuple[int, int]:
            size = sizes[number] + more
            first = 0 if not number else layers - size if number == last else 1
            return first, first + size

        def holds(number: int, more: int) -> bool:
            return all(self._holds(name, *span(number, more)) for name in stages[number])

        def seconds(number: int) -> float:
            return self._load.operations(*span(number, 1)) / self._speed(stages[number])

        for _ in range(layers - len(stages)):
            if not (roomy := [number for number in range(len(stages)) if holds(number, 1)]):
                return None
            sizes[min(roomy, key=seconds)] += 1
        cuts = tuple(sum(sizes[:number]) for number in range(len(stages) + 1))
        placed = zip(pairwise(cuts), stages, strict=True)
        return cuts if all(self._holds(n, *its) for its, names in placed for n in names) else None

    def _has_room(self, name: str, layout: Layout, stage: int) -> bool:
        return len(layout.stages[stage]) < self._most and self._fits(name, layout, stage)

    def _fits(self, name: str, layout: Layout, stage: int) -> bool:
        return name in self._helpers and self._holds(name, *layout.cuts[stage : stage + 2])

    def _holds(self, name: str, first: int, end: int) -> bool:
        return can_hold(self._load, self._helpers[name], first, end)

    def _speed(self, names: Sequence[str]) -> float:
        return sum(self._helpers[name].operations_per_second for name in names)

    def _link(self, one: str, other: str) -> tuple[float, float]:
        """Return a link's round trip and its seconds for a byte, by its ends' worse measures."""
        told = [self._helpers[a].links.get(b) for a, b in ((one, other), (other, one))]
        known = [link for link in told if link] or [_USUAL_LINK]
        if not (rate := min(rate for _, rate in known)):
            return 2 * _NO_LINK_SECONDS, 0
        return max(round_trip for round_trip, _ in known), 1 / rate


def can_hold(load: StageLoad, helper: Helper, first: int, end: int) -> bool:
    fits_disk = load.disk_bytes(first, end) <= helper.disk_bytes
    return fits_disk and load.least_bytes(first, end) <= helper.memory_bytes


def can_help(load: StageLoad, helper: Helper) -> bool:
    """Return whether the device has room for one layer, where a stage needs least."""
    first = min(1, load.layers - 1) if load.layers > 2 else 0
    return can_hold(load, helper, first, first + 1)
