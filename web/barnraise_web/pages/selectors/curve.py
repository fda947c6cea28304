"""A run's losses, thinned so that a page costs the same however long the run is."""

import json
import math
from collections.abc import Sequence

from barnraise_web.runs.models import Run

MAX_POINTS = 400


def thinned(numbers: Sequence[int], most: int) -> list[int]:
    """Evenly spaced, with both ends. The stride only doubles, so points hold still as more come."""
    stride = 1
    while len(numbers) > stride * (most - 1):
        stride *= 2
    return sorted({*numbers[::stride], *numbers[-1:]})


def curve_of(run: Run, checkpoints: Sequence[int]) -> str:
    """The columns that the chart draws, as JSON. It always has the given checkpoints."""
    evenly = thinned(range(run.head.number + 1), MAX_POINTS) if run.head else []
    rows = list(
        run.versions.filter(number__in={*evenly, *checkpoints}).values(
            "number", "steps", "created_at", "training_loss", "check_loss", "held_out_loss"
        )
    )
    columns = {
        "version": [row["number"] for row in rows],
        "tokens": [row["steps"] * run.plan.step_tokens for row in rows],
        "time": [
            round((row["created_at"] - rows[0]["created_at"]).total_seconds(), 2) for row in rows
        ],
        "training": [_drawable(row["training_loss"]) for row in rows],
        "check": [_drawable(row["check_loss"]) for row in rows],
        "heldOut": [_drawable(row["held_out_loss"]) for row in rows],
    }
    return json.dumps(columns, separators=(",", ":"))


def _drawable(loss: float | None) -> float | None:
    """Devices report their own loss, and a log scale has no place for some of what they can say."""
    return round(loss, 4) if loss and math.isfinite(loss) and loss >= 1e-4 else None
