"""Which run a device helps, and whether a machine can hold a run at all."""

from collections.abc import Sequence
from dataclasses import dataclass

from barnraise.coordination.leases import Denial, capacity
from barnraise.protocol.plan import Plan
from barnraise.protocol.wording import short_bytes

_FLOAT_BYTES = 4
_DEVICE_COPIES = 6  # master copy, weights, gradients, two moments, update
_SITE_COPIES = 10  # weights, momentum, error: old and new; mean, patch, model, file
_LOGIT_COPIES = 3


@dataclass(frozen=True)
class Candidate:
    run: int
    plan: Plan
    other_devices: int


def device_memory_bytes(plan: Plan) -> int:
    """A lower bound on what training takes: the hidden layers' activations come on top."""
    return _memory_bytes(plan, _DEVICE_COPIES, plan.step_tokens)


def site_memory_bytes(plan: Plan) -> int:
    """What merging and evaluating take."""
    return _memory_bytes(plan, _SITE_COPIES, plan.context)


def _memory_bytes(plan: Plan, model_copies: int, tokens: int) -> int:
    logits = _LOGIT_COPIES * tokens * plan.architecture.vocabulary
    return _FLOAT_BYTES * (model_copies * plan.architecture.parameters + logits)


def choose_run(
    candidates: Sequence[Candidate], current: int | None, memory_bytes: int
) -> Candidate | Denial:
    """The run with room and the fewest other devices. Moving costs a download, so ties stay."""
    if not candidates:
        return Denial("no run needs help right now")
    fitting = [run for run in candidates if device_memory_bytes(run.plan) <= memory_bytes]
    if not fitting:
        needed = min(device_memory_bytes(run.plan) for run in candidates)
        return Denial(
            f"the smallest run needs {short_bytes(needed)} of memory, "
            f"and this device has {short_bytes(memory_bytes)}"
        )
    return min(
        fitting,
        key=lambda c: (
            c.other_devices >= capacity(c.plan),
            c.other_devices,
            c.run != current,
            c.run,
        ),
    )
