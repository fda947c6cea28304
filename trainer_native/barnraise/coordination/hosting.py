"""Which served models an idle device hosts."""

from collections.abc import Sequence
from dataclasses import dataclass

from barnraise.protocol.stages import MAX_CACHED_EXPERTS, MAX_PIPELINE

_HALF_LIFE_SECONDS = 600
_STAYING = 2.0
"""Moving costs a download."""
_WORTH_KEEPING = 2.0
"""The pull of an expert that nobody hosts or asks for."""


@dataclass(frozen=True)
class Want:
    """A served model, apart from the device that asks."""

    demand: float
    hosts: int
    can_answer: bool
    has_fallback: bool
    """An expert's prompts can go to its parent."""
    is_own: bool = False

    @property
    def pull(self) -> float:
        """About its recent prompts for each host."""
        return (1 + self.demand) / (self.hosts + 0.5) * (_STAYING if self.is_own else 1)


def demand_after(demand: float, seconds: float) -> float:
    """Recent prompts, each counted for less as it ages."""
    return float(demand * 0.5 ** (max(seconds, 0) / _HALF_LIFE_SECONDS))


def choose_model(wants: Sequence[Want]) -> int:
    """Its place. Models that nothing stands in for come first, and then hosts follow demand."""

    def merit(want: Want) -> tuple[bool, bool, float]:
        lacking = not want.can_answer
        return lacking and not want.has_fallback, lacking and want.hosts > 0, want.pull

    return max(range(len(wants)), key=lambda place: merit(wants[place]))


def choose_cached_experts(wants: Sequence[Want]) -> list[int]:
    """Their places, most wanted first. Every expert gets one host, and more as it is asked for."""
    short = [n for n, w in enumerate(wants) if w.pull >= _WORTH_KEEPING and w.hosts < MAX_PIPELINE]
    return sorted(short, key=lambda place: -wants[place].pull)[:MAX_CACHED_EXPERTS]
