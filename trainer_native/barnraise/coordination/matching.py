"""Which run a device helps."""

from collections.abc import Sequence
from dataclasses import dataclass

from barnraise.coordination.leases import Denial
from barnraise.coordination.memory import Load
from barnraise.coordination.settings import capacity
from barnraise.protocol.plan import Plan
from barnraise.protocol.wording import short_bytes
from barnraise.protocol.work import Hardware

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
    candidates: Sequence[Candidate], current: int | None, hardware: Hardware
) -> Candidate | Denial:
    """The run with room and the fewest other devices. Moving costs a download, so ties stay."""
    if not candidates:
        return Denial("no run needs help right now")
    if not (candidates := [run for run in candidates if not run.keeps_failing]):
        return Denial("training kept failing on this device, so it tries again in an hour")
    needs = {run.run: Load.of(run.plan).least_bytes(hardware.is_card) for run in candidates}
    fitting = [run for run in candidates if needs[run.run] <= hardware.memory_bytes]
    if not fitting:
        return Denial(
            f"the smallest run needs {short_bytes(min(needs.values()))} of memory, "
            f"and this device has {short_bytes(hardware.memory_bytes)}"
        )
    return min(
        fitting,
        key=lambda c: (
            c.other_devices >= capacity(c.plan).value,
            c.other_devices,
            c.run != current,
            c.run,
        ),
    )
