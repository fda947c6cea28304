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


@dataclass(frozen=True)
class Order:
    """A removal as it was ordered. Its updates are marked whether or not it took them out."""

    number: int
    """Its place among the run's heals and undos."""
    updates: Mapping[str, int]
    by_choice: bool
    cleared: bool
    in_force: bool
    """It is under way, or the newest version is under it, so it can still be undone."""
    last_undo: int
    """The number of its newest undo, or 0."""


def standing_marks(orders: Sequence[Order]) -> list[Mapping[str, int]]:
    """For each order, the updates that it still marks.

    A project that undoes a heal of its own choice wants that work after all. That overrides its
    earlier choices of the same work that are not in force, since those have no undo of their own.
    """
    undone = sorted((order for order in orders if order.by_choice), key=lambda o: o.last_undo)
    wanted_since = {key: order.last_undo for order in undone for key in order.updates}

    def marks_of(order: Order) -> Mapping[str, int]:
        if order.cleared:
            return {}
        if order.in_force or not order.by_choice:
            return order.updates
        return {key: n for key, n in order.updates.items() if wanted_since[key] < order.number}

    return list(map(marks_of, orders))
