"""What a heal costs, and which versions hold work that should not be in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from barnraise.coordination.position import Position
from barnraise.protocol.plan import Plan

_USUAL_COST = 0.14
"""Of training again from before the first removed update."""
_LEAST_LEFT_SHARE = 0.025
"""Of the budget: about three rounds."""


def repair_steps(plan: Plan, position: Position, removed_steps: int, later_steps: int) -> int:
    """What a heal adds to the budget. `later_steps` are all since the first that is removed.

    A little work is given back whole. Of more, honest work has made up for a part, but the more
    is removed, the less is left to have done so.
    """
    refund = min(max(_USUAL_COST * later_steps, removed_steps**2 / later_steps), removed_steps)
    short = _LEAST_LEFT_SHARE * plan.total_steps - (plan.total_steps - position.spent)
    return min(max(round(refund), round(short), 1), position.spent)


def describe_heal(number: int, updates: int, first: int, refund: int) -> str:
    return (
        f"Version {number} took out {updates:,} update{'s' * (updates != 1)}, merged from "
        f"version {first} on, and added {refund:,} steps to repair the model."
    )


class Line:
    """A version, and those that it comes from."""

    def __init__(self, number: int, rollbacks: Mapping[int, int]) -> None:
        """`rollbacks` has the parent of each version whose parent is not the one before it."""
        self._spans = []
        for jump in sorted(rollbacks, reverse=True):
            if jump <= number:
                self._spans.append(range(jump, number + 1))
                number = rollbacks[jump]
        self._spans.append(range(number + 1))

    def __contains__(self, number: object) -> bool:
        return number is not None and any(number in span for span in self._spans)


@dataclass(frozen=True)
class Removal:
    """A heal, as far as it has come."""

    updates: Mapping[str, int]
    """Each with the version that it was merged into."""
    healed_in: int | None
    undone_in: Sequence[int]

    def holds_on(self, line: Line) -> bool:
        return self.healed_in in line and not any(number in line for number in self.undone_in)


def removed_from(line: Line, removals: Sequence[Removal]) -> set[str]:
    return {update for removal in removals if removal.holds_on(line) for update in removal.updates}


def still_in(line: Line, updates: Mapping[str, int], removals: Sequence[Removal]) -> dict[str, int]:
    """Those of the updates that the line's newest version holds."""
    gone = removed_from(line, removals)
    return {key: number for key, number in updates.items() if number in line and key not in gone}
