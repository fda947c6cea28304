"""This module says what a heal costs, and which versions hold work that they should not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from barnraise.coordination.position import Position
from barnraise.protocol.plan import Plan

_USUAL_COST = 0.14
"""A heal usually costs this share of training again from before the first removed update."""
_LEAST_LEFT_SHARE = 0.025
"""A heal leaves at least this share of the budget to train, which is about three rounds."""


def repair_steps(plan: Plan, position: Position, removed_steps: int, later_steps: int) -> int:
    """Return the steps that a heal adds to the budget.

    `later_steps` counts all steps since the first that is removed. A little work is given back
    whole. Where more is removed, honest work has made up for a part of it, but the more is removed,
    the less is left to have done so.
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
    """A line holds the numbers of a version and of all those that it comes from."""

    def __init__(self, number: int, rollbacks: Mapping[int, int]) -> None:
        """Trace the line back from version `number`.

        `rollbacks` has the parent of each version whose parent is not the one before it.
        """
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
    """A removal describes a heal, as far as it has come."""

    updates: Mapping[str, int]
    """Each removed update maps to the version that it was merged into."""
    healed_in: int | None
    undone_in: Sequence[int]

    def holds_on(self, line: Line) -> bool:
        return self.healed_in in line and not any(number in line for number in self.undone_in)


def removed_from(line: Line, removals: Sequence[Removal]) -> set[str]:
    return {update for removal in removals if removal.holds_on(line) for update in removal.updates}


def still_in(line: Line, updates: Mapping[str, int], removals: Sequence[Removal]) -> dict[str, int]:
    """Return those of the updates that the line's newest version holds."""
    gone = removed_from(line, removals)
    return {key: number for key, number in updates.items() if number in line and key not in gone}


@dataclass(frozen=True)
class Order:
    """An order is a removal as it was asked for.

    Its updates are marked whether or not it took them out.
    """

    number: int
    """The number is the order's place among the run's heals and undos."""
    updates: Mapping[str, int]
    by_choice: bool
    cleared: bool
    in_force: bool
    """An order is in force while it is under way or the newest version is under it.

    It can then still be undone.
    """
    last_undo: int
    """This is the number of the order's newest undo, or 0 if it has none."""


def standing_marks(orders: Sequence[Order]) -> list[Mapping[str, int]]:
    """Return, for each order, the updates that it still marks.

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
