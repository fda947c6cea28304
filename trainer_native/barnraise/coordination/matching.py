"""Which run a device helps."""

from collections.abc import Sequence
from dataclasses import dataclass

from barnraise.coordination.leases import Denial, capacity
from barnraise.coordination.memory import device_memory_bytes
from barnraise.protocol.plan import Plan
from barnraise.protocol.wording import short_bytes

MAX_FAILURES = 3
RETRY_AFTER_FAILURES_SECONDS = 3_600


@dataclass(frozen=True)
class Candidate:
    run: int
    plan: Plan
    other_devices: int
    keeps_failing: bool = False
    """Whether this device's training has failed on it too often of late."""


def choose_run(
    candidates: Sequence[Candidate], current: int | None, memory_bytes: int
) -> Candidate | Denial:
    """The run with room and the fewest other devices. Moving costs a download, so ties stay."""
    if not candidates:
        return Denial("no run needs help right now")
    if not (candidates := [run for run in candidates if not run.keeps_failing]):
        return Denial("training kept failing on this device, so it tries again in an hour")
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
