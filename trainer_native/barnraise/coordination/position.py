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
    """For divergence."""
    era: int = 0
    """How many versions so far were not made by a merge."""
    refunded_steps: int = 0
    """What heals have added to the budget."""
    merge_seconds: float = 0.0
    """What merges have taken of late. It falls at once, and rises only by degrees."""

    @property
    def spent(self) -> int:
        """Of the budget, and so the place on the learning rate's schedule."""
        return self.steps - self.refunded_steps

    def after_merge(self, updates: Sequence[tuple[int, float]], seconds: float) -> Self:
        """`updates` holds the steps and the weight of each."""
        seconds = max(seconds, 0)  # The clock may have been put back during the merge.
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
        return replace(self.after_heal(0), rollbacks=self.rollbacks + 1)

    def after_heal(self, refund: int) -> Self:
        return replace(
            self,
            number=self.number + 1,
            era=self.era + 1,
            refunded_steps=self.refunded_steps + refund,
            # A model that goes back to its beginning warms up again.
            sequential_steps=min(self.sequential_steps, self.spent - refund),
        )
