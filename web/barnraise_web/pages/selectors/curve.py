"""This module reads a run's metrics for its charts.

The points are thinned, so that a page costs the same however long the run is.
"""

import json
from collections.abc import Sequence
from typing import Any

from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.metrics import points_of, traffic_by_round

MAX_POINTS = 400


def thinned(numbers: Sequence[int], most: int) -> list[int]:
    """Return at most `most` of the numbers, evenly spaced and including both ends.

    The stride only doubles, so points hold still as more arrive.
    """
    stride = 1
    while len(numbers) > stride * (most - 1):
        stride *= 2
    return sorted({*numbers[::stride], *numbers[-1:]})


def curve_of(run: Run, checkpoints: Sequence[int]) -> str:
    """Return the columns that the chart draws, as JSON.

    The given checkpoints are always among the points.
    """
    return _packed(_columns(run, checkpoints))


def curve_with_traffic(run: Run, checkpoints: Sequence[int]) -> str:
    """Return the chart's columns as JSON, with each round's traffic added.

    This is apart from `curve_of`, since traffic is read from the leases of each round that is
    shown.
    """
    columns = _columns(run, checkpoints)
    by_round = traffic_by_round(run, columns["version"])
    rounds = [by_round.get(number) for number in columns["version"]]
    columns["up"] = [traffic and traffic.bytes_up for traffic in rounds]
    columns["down"] = [traffic and traffic.bytes_down for traffic in rounds]
    return _packed(columns)


def _columns(run: Run, checkpoints: Sequence[int]) -> dict[str, list[Any]]:
    evenly = thinned(range(run.head.number + 1), MAX_POINTS) if run.head else []
    points = points_of(run, {*evenly, *checkpoints})
    return {
        "version": [point.version for point in points],
        "tokens": [point.tokens for point in points],
        "time": [point.training_seconds for point in points],
        "training": [_drawable(point.training_loss) for point in points],
        "check": [_drawable(point.check_loss) for point in points],
        "heldOut": [_drawable(point.held_out_loss) for point in points],
        "throughput": [point.tokens_per_second for point in points],
    }


def _packed(columns: dict[str, list[Any]]) -> str:
    return json.dumps(columns, separators=(",", ":"))


def _drawable(loss: float | None) -> float | None:
    """Return the loss, rounded, or None if a log scale has no place for it.

    Devices report their own loss, so it can be any number.
    """
    return round(loss, 4) if loss and loss >= 1e-4 else None
