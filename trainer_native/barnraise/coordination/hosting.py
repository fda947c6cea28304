"""This module chooses which served models an idle device hosts."""

from collections.abc import Sequence
from dataclasses import dataclass

from barnraise.protocol.stages import MAX_CACHED_EXPERTS, MAX_PIPELINE

_HALF_LIFE_SECONDS = 600
_STAYING = 2.0
"""A device's own model pulls this many times as hard, because moving costs a download."""
_WORTH_KEEPING = 2.0
"""An expert that nobody hosts or asks for has this pull."""


@dataclass(frozen=True)
class Want:
    """A want is a served model's need for hosts, leaving out the device that asks."""

    demand: float
    hosts: int
    can_answer: bool
    has_fallback: bool
    """An expert has a fallback, because its prompts can go to its parent."""
    is_own: bool = False

    @property
    def pull(self) -> float:
        """Return roughly how many recent prompts the model has for each of its hosts."""
        return (1 + self.demand) / (self.hosts + 0.5) * (_STAYING if self.is_own else 1)


def demand_after(demand: float, seconds: float) -> float:
    """Return the demand that is left after so many seconds.

    Demand is a count of recent prompts, in which each counts for less as it ages.
    """
    return float(demand * 0.5 ** (max(seconds, 0) / _HALF_LIFE_SECONDS))


def choose_model(wants: Sequence[Want]) -> int:
    """Return the index of the model that the device should host.

    Models that cannot answer, and that nothing stands in for, come first. After that, hosts follow
    demand.
    """

    def merit(want: Want) -> tuple[bool, bool, float]:
        lacking = not want.can_answer
        return lacking and not want.has_fallback, lacking and want.hosts > 0, want.pull

    return max(range(len(wants)), key=lambda place: merit(wants[place]))


def choose_cached_experts(wants: Sequence[Want]) -> list[int]:
    """Return the indices of the experts that the device should cache, most wanted first.

    Every expert gets one host, and more as it is asked for.
    """
    short = [n for n, w in enumerate(wants) if w.pull >= _WORTH_KEEPING and w.hosts < MAX_PIPELINE]
    return sorted(short, key=lambda place: -wants[place].pull)[:MAX_CACHED_EXPERTS]
