"""This module gives a run's figures, version by version.

Round n is the one that ends in version n.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.core.cache import cache
from django.db.models import Count, Min, Sum

from barnraise.coordination.states import LeaseState
from barnraise_web.runs.models import Run

_EXCHANGE_BYTES = 4  # For a parameter in a step: a 16-bit gradient out, and one back.
_ROUNDS_WORTH_KEEPING = 64
_KEEP_SECONDS = 24 * 3600
_PLACE = ("number", "steps", "created_at", "training_seconds")
_LOSSES = ("training_loss", "check_loss", "held_out_loss")


@dataclass(frozen=True)
class Point:
    version: int
    created_at: datetime
    training_seconds: float
    tokens: int
    training_loss: float | None
    check_loss: float | None
    held_out_loss: float | None
    tokens_per_second: float | None
    """This rate is of the tokens merged since the version before.

    It is measured in training time, so it includes every wait for devices.
    """


@dataclass(frozen=True)
class Traffic:
    """Traffic is what all devices sent and received, in one round or in several."""

    steps: int = 0
    """Only the steps that were merged count."""
    bytes_up: int = 0
    """Every update that was handed in for a lease of the round counts, whatever became of it."""
    bytes_down: int = 0
    """The site counts no downloads, so it reckons one patch for each device that had a lease."""

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(
            self.steps + other.steps,
            self.bytes_up + other.bytes_up,
            self.bytes_down + other.bytes_down,
        )


def points_of(run: Run, numbers: Collection[int]) -> list[Point]:
    """Return the figures of the run's versions with those numbers, oldest first."""
    wanted = set(numbers)
    versions = run.versions.filter(number__in=wanted | {number - 1 for number in wanted})
    rows: dict[int, Any] = {row["number"]: row for row in versions.values(*_PLACE, *_LOSSES)}
    return [_point(run, row, rows.get(n - 1)) for n, row in rows.items() if n in wanted]


def traffic_by_round(run: Run, numbers: Collection[int]) -> dict[int, Traffic]:
    return dict(_traffic(run, number__in=numbers))


def total_traffic(run: Run) -> Traffic:
    """Return the traffic of all the rounds of a prepared run.

    Rounds that can no longer change are added up once and cached, and not again for each page.
    """
    key = f"traffic:{run.pk}:{run.created_at.timestamp()}"
    kept: tuple[int, Traffic] = cache.get(key, (0, Traffic()))
    counted, total = kept
    out = run.leases.filter(state=LeaseState.ISSUED).aggregate(oldest=Min("round__number"))
    final = min(run.newest.number, out["oldest"] - 1) if out["oldest"] else run.newest.number
    for number, traffic in _traffic(run, number__gt=counted, number__lte=run.newest.number):
        total += traffic
        if number == final and final - counted >= _ROUNDS_WORTH_KEEPING:
            cache.set(key, (final, total), _KEEP_SECONDS)
    return total


def travelling_parameters(run: Run) -> int:
    """Return how many parameters travel between devices and the site.

    That is fewer than the model has, if part of it is frozen.
    """
    return sum(math.prod(shape) for shape in run.tensor_shapes.values())


def exchange_bytes(run: Run, steps: int) -> int:
    """Return the bytes that devices would send and receive if every step exchanged gradients."""
    return _EXCHANGE_BYTES * travelling_parameters(run) * steps


def _point(run: Run, row: dict[str, Any], before: dict[str, Any] | None) -> Point:
    rate, seconds = None, row["training_seconds"] - (before or row)["training_seconds"]
    if before and row["steps"] > before["steps"] and seconds > 0:
        rate = round((row["steps"] - before["steps"]) * run.plan.step_tokens / seconds, 3)
    return Point(
        version=row["number"],
        # Version 0 is made before the run is started, which may be much later.
        created_at=row["created_at"] if row["number"] else run.started_at or row["created_at"],
        training_seconds=round(row["training_seconds"], 3),
        tokens=row["steps"] * run.plan.step_tokens,
        tokens_per_second=rate,
        **{name: _finite(row[name]) for name in _LOSSES},
    )


def _finite(loss: float | None) -> float | None:
    return loss if loss is not None and math.isfinite(loss) else None


def _traffic(run: Run, **which: object) -> Iterator[tuple[int, Traffic]]:
    rounds = run.rounds.filter(**which).order_by("number")
    rows = rounds.values("number", "start__steps", "result__steps", "result__patch_size").annotate(
        up=Sum("leases__update__size", default=0), devices=Count("leases__device", distinct=True)
    )
    for row in rows.iterator():
        steps = row["result__steps"] - row["start__steps"] if row["result__steps"] else 0
        down = (row["result__patch_size"] or 0) * row["devices"]
        yield row["number"], Traffic(steps, int(row["up"]), down)
