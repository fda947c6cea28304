"""This module chooses which devices a step's micro-batches pass through."""

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate


def deal_paths(
    speeds: Sequence[Mapping[int, float]], micro_batches: int, draw: Callable[[], float]
) -> list[list[int]]:
    """Return a random path for each micro-batch, through one member of each stage.

    `draw` gives numbers from 0 to 1. A member's chance is its share of its stage's speed. The draws
    are evenly spaced, so its count is within one of that share. Otherwise every step would wait for
    an unlucky member.
    """
    columns = []
    for stage in speeds:
        members, edges, offset = list(stage), list(accumulate(stage.values())), draw()
        points = (edges[-1] * (n + offset) / micro_batches for n in range(micro_batches))
        column = [members[min(bisect(edges, point), len(members) - 1)] for point in points]
        columns.append(sorted(column, key=lambda _: draw()))
    return [list(path) for path in zip(*columns, strict=True)]
