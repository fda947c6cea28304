"""The sizes of one measurement."""

import math
from dataclasses import dataclass

from barnraise.protocol.limits import MAX_MERGE

LEASE_STEPS = 100
NEWCOMERS = 0.02
"""The share of devices that come with no run and no weights, while the site is being measured."""
_SPARE_PLACES = 2


@dataclass(frozen=True)
class Shape:
    devices: int
    runs: int
    period_seconds: float
    """From a device's lease to its next."""
    window_seconds: float
    heartbeat_seconds: float
    patience_seconds: float
    """For connecting, for first leases, and for reconnecting. Whoever takes longer is an error."""

    @property
    def spread_seconds(self):
        """Over which a round's devices finish."""
        return self.period_seconds / 30

    @property
    def steps_per_second(self):
        return LEASE_STEPS / (self.period_seconds - self.spread_seconds)

    @property
    def regulars(self):
        return self.devices - round(NEWCOMERS * self.devices)


def runs_for(devices):
    """A round takes 32 devices at most. The number is even, as half of them close in the window."""
    return 2 * math.ceil(devices / (MAX_MERGE - _SPARE_PLACES) / 2)
