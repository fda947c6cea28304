"""A trace is how a replay proves its own work.

The update alone proves nothing, as its author could have passed it on. So a replay also notes a few
weights after a few steps. Both are drawn once the author has finished, and the update does not say
what they were.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from barnraise.coordination.audits import Dice
from barnraise.protocol.traces import MAX_TRACED_STEPS, ROW, TRACED_VALUES, Trace

_TENSORS = 4
_FEWEST_ROWS = 4
"""With fewer rows, the first step and the update leave too little of a trace to guess at."""


def draw_trace(
    shapes: Mapping[str, Sequence[int]], hidden: Collection[str], steps: int, dice: Dice
) -> Trace:
    """Draw the weights that a replay must note, and the steps after which it notes them.

    The weights are in hidden matrices, as most of an embedding table stands still. The first step
    is always among the steps.
    """
    names, places = sorted(hidden or shapes), dict[str, list[int]]()
    for value in range(TRACED_VALUES):
        name = dice.choose(f"traced tensor {value % _TENSORS}", names)
        place = dice.choose(f"traced place {value}", range(math.prod(shapes[name])))
        places.setdefault(name, []).append(place)
    later = range(2, steps + 1)
    if len(later) >= MAX_TRACED_STEPS:  # One from each of equal stretches.
        ends = [len(later) * part // (MAX_TRACED_STEPS - 1) for part in range(MAX_TRACED_STEPS)]
        drawn = [dice.choose(f"traced step {a}", later[a:b]) for a, b in pairwise(ends)]
        return Trace(steps=[1, *drawn], places=places)
    return Trace(steps=[1, *later], places=places)


def first_step_distance(claim: bytes, replay: bytes) -> float:
    """Return the distance between two traces' first rows, over the length of the replay's."""
    claimed, replayed = (ROW.unpack_from(rows) for rows in (claim, replay))
    return _ratio(math.dist(claimed, replayed), math.hypot(*replayed))


def trace_distance(claim: bytes, replay: bytes) -> float | None:
    """Return the distance between two traces, or None if they cannot be compared.

    It is measured between their moves from row to row, over the part of those moves that the update
    does not tell. So whoever draws a straight line to the update is at about 1, however straight
    the truth is.
    """
    if len(claim) != len(replay) or len(replay) < _FEWEST_ROWS * ROW.size:
        return None
    whole = ROW.unpack(replay[-ROW.size :])
    length = math.hypot(*whole) or 1.0
    error = untold = 0.0
    for claimed, move in zip(_moves(claim), _moves(replay), strict=True):
        along = sum(a * b for a, b in zip(move, whole, strict=True)) / length
        error += math.dist(claimed, move) ** 2
        untold += max(math.hypot(*move) ** 2 - along**2, 0)
    return _ratio(math.sqrt(error), math.sqrt(untold))


def _moves(trace: bytes) -> list[list[float]]:
    rows = [(0.0,) * TRACED_VALUES, *ROW.iter_unpack(trace)]
    return [[b - a for a, b in zip(old, new, strict=True)] for old, new in pairwise(rows)]


def _ratio(error: float, length: float) -> float:
    """Return `error` over `length`, but at most 2. An error that is not finite also gives 2."""
    if not error:
        return 0.0
    return error / length if error < 2 * length else 2.0
