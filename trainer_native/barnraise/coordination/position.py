"""How far a run has come. Each version records its position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

_MERGE_SLOWING = 1.25


@dataclass(frozen=True)
class Position:
    number: int = 0
    """Of the version."""
    steps: int = 0
    """Merged so far, of all devices."""
    sequential_steps: float = 0.0
    """Of those, how many were taken one after another."""
    updates: int = 0
    rollbacks: int = 0
    merge_seconds: float = 0.0
    """What merges have taken of late. It falls at once, and rises only by degrees."""

    def after_merge(self, updates: Sequence[tuple[int, float]], seconds: float) -> Self:
        """`updates` holds the steps and the weight of each."""
        return replace(
            self,
            number=self.number + 1,
            steps=self.steps + sum(steps for steps, _ in updates),
            sequential_steps=self.sequential_steps + sum(n * weight for n, weight in updates),
            updates=self.updates + len(updates),
            merge_seconds=min(seconds, _MERGE_SLOWING * self.merge_seconds or seconds),
        )

    def after_rollback(self) -> Self:
        """Numbers only rise, and the budget that published versions spent stays spent."""
        return replace(self, number=self.number + 1, rollbacks=self.rollbacks + 1)
