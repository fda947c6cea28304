"""What a run will take, before it starts. docs/scientists.md says how far to trust this."""

import math
from collections.abc import Sequence

from barnraise.coordination.memory import Load
from barnraise.coordination.pace import Pace
from barnraise.coordination.position import Position
from barnraise.coordination.settings import choose_settings, sharers
from barnraise.coordination.versions import MAX_PATCHES_BETWEEN_CHECKPOINTS
from barnraise.protocol.plan import Plan
from barnraise.protocol.preview import Estimate

_FLOAT_BYTES = 4
_CHECKPOINT_COPIES = 3  # The weights, the momentum and the carried error.
_USEFUL_SHARE = 0.75  # Of a device's time. Audits, transfers and merges take the rest.


def estimate_run(
    plan: Plan, rows: int, data_bytes: int, paces: Sequence[Pace | None], site: Pace | None
) -> Estimate:
    """`paces` are of the devices that could help. An unmeasured one counts as the site's does."""
    known = [pace or site for pace in paces] or [site]
    settings, blueprint = choose_settings(plan, Position(), known), plan.blueprint
    rounds = math.ceil(plan.total_steps / settings.round_steps.value)
    update = math.ceil(blueprint.trained * settings.codec.value.bits / 8 / plan.traits.fragments)
    weights, base = _FLOAT_BYTES * blueprint.trained, blueprint.base.size if blueprint.base else 0
    passes = plan.total_steps * plan.batch / rows
    each_device = base + weights + 2 * rounds * update + round(min(passes, 1) * data_bytes)
    checkpoints = 1 + max(plan.checkpoints, rounds // MAX_PATCHES_BETWEEN_CHECKPOINTS)
    history = rounds * (settings.devices + 1) * update + checkpoints * _CHECKPOINT_COPIES * weights
    merged = _FLOAT_BYTES * plan.architecture.parameters if base else 0
    speed = sum(pace.steps_per_second for pace in sharers(plan, known))
    return Estimate(
        device_bytes=Load.of(plan).least_bytes(on_card=False),
        card_bytes=Load.of(plan).least_bytes(on_card=True),
        joining_bytes=base + weights,
        round_bytes=update,
        rounds=rounds,
        traffic_bytes=settings.devices * each_device,
        storage_bytes=base + data_bytes + history + merged,
        passes=passes,
        devices=len(paces),
        seconds=plan.total_steps / speed / _USEFUL_SHARE if speed else None,
    )
