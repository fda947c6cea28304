"""The terms of a lease: the learning rate of each step, and the rows that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from barnraise.coordination.leases import Grant
from barnraise.protocol import methods
from barnraise.protocol.messages import Blob
from barnraise.protocol.plan import Plan
from barnraise.protocol.work import DataRange, Lease, VersionName

WARMUP_STEPS = 30
DECAY_SHARE = 0.3
FINAL_RATE_SHARE = 0.05


@dataclass(frozen=True)
class Shard:
    blob: Blob
    rows: int


@dataclass(frozen=True)
class Place:
    """Where in a run a lease starts."""

    round: int
    start: VersionName
    merged_steps: int
    sequential_steps: float
    cursor: int
    """The rows that earlier leases have taken."""


def write_lease(
    lease_id: UUID, plan: Plan, shards: Sequence[Shard], place: Place, grant: Grant
) -> Lease:
    return Lease(
        id=lease_id,
        round=place.round,
        start=place.start,
        data=data_ranges(shards, plan.seed, place.cursor, grant.steps * plan.batch),
        batch=plan.batch,
        rates=learning_rates(
            plan, grant.steps, grant.round_steps, place.merged_steps, place.sequential_steps
        ),
        optimiser=methods.OPTIMISER,
        codec=methods.UPDATE_CODEC,
        seconds=grant.allowed_seconds,
    )


def learning_rates(
    plan: Plan, steps: int, round_steps: int, merged_steps: int, sequential_steps: float
) -> list[float]:
    """Warm up, hold, then fall in a line.

    The warm-up counts steps taken one after another. The fall follows the budget, and every
    lease of a round spans the same stretch of it, however many steps it has.
    """
    rates = []
    for step in range(steps):
        warm = min((sequential_steps + step + 1) / WARMUP_STEPS, 1.0)
        progress = (merged_steps + round_steps * (step + 0.5) / steps) / plan.total_steps
        left = min(max((1 - progress) / DECAY_SHARE, 0.0), 1.0)
        rates.append(plan.learning_rate * warm * (FINAL_RATE_SHARE + (1 - FINAL_RATE_SHARE) * left))
    return rates


def data_ranges(shards: Sequence[Shard], seed: int, cursor: int, rows: int) -> list[DataRange]:
    """Rows `cursor` onwards of an endless stream: shard after shard, reshuffled in each epoch."""
    epoch, place = divmod(cursor, sum(shard.rows for shard in shards))
    ranges = []
    while rows:
        for index, shard in enumerate(shards):
            count = min(shard.rows - place, rows)
            if count > 0:
                order = (seed + epoch * len(shards) + index) % 2**32
                ranges.append(DataRange(shard=shard.blob, seed=order, first=place, count=count))
                rows -= count
            place = max(place - shard.rows, 0)
        epoch += 1
    return ranges
