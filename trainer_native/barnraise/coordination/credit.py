"""This module says what accepted work is worth, and what spending credit buys."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

from barnraise.protocol.plan import Plan

MILLICREDITS = 1_000
DEPOSIT_LEASES = 3
"""A challenge's deposit is this many times the lease's own credit.

A referee may have to do the lease twice.
"""
REWARD_SHARE = 0.2
"""A challenger gets this share of what a cheat forfeits.

With any more, cheats would gain by challenging themselves.
"""
MAX_PRIORITY = 4.0
"""With this cap, a run with nothing spent on it keeps a quarter of the largest share."""
_BUDGET_PARTS_FOR_MAX_PRIORITY = 10
_OPERATIONS_PER_MILLICREDIT = 10**6


def millicredits_for(operations: int) -> int:
    """Return the millicredits that so many operations earn.

    One credit is a billion operations. Rounding down means that splitting work gains nothing.
    """
    return operations // _OPERATIONS_PER_MILLICREDIT


def worth_of_steps(plan: Plan, steps: int) -> int:
    return millicredits_for(plan.blueprint.operations_per_token * plan.step_tokens * steps)


def price_of_max_priority(budget_operations: int) -> int:
    """Return the price of the highest priority, in millicredits.

    It is a tenth of what the whole run earns.
    """
    return max(millicredits_for(budget_operations) // _BUDGET_PARTS_FOR_MAX_PRIORITY, 1)


def priority_for(millicredits: int, price: int) -> float:
    """Return a run's weight in the sharing of devices.

    `millicredits` is what has been spent on the run and is still unused.
    """
    return 1 + (MAX_PRIORITY - 1) * min(millicredits / price, 1)


def used_by_work(millicredits: int, price: int, work_millicredits: int) -> int:
    """Return how many of the millicredits that were spent on a run some work uses up.

    That is the part of the work which the run owes to its priority. So a credit buys a credit's
    work, and a budget that is made small to lower the price buys no more.
    """
    extra_share = 1 - 1 / priority_for(millicredits, price)
    return min(math.ceil(extra_share * work_millicredits), millicredits)


def price_of_answer(parameters: int, tokens: int) -> int:
    """Return the price of a served answer, in millicredits.

    It is twice what the answer's arithmetic would earn: once for the devices, and once for the
    model.
    """
    return 2 * max(millicredits_for(2 * parameters * tokens), 1)


def apportion(amount: int, weights: Mapping[int, float], offset: float) -> dict[int, int]:
    """Divide `amount` by the weights into whole parts that sum to it.

    An `offset` drawn from 0 to 1 makes the rounding fair.
    """
    edges = [0.0, *accumulate(weights.values())]
    if not edges[-1]:
        return {}
    counts = [min(math.floor(amount * (edge / edges[-1]) + offset), amount) for edge in edges]
    return {key: b - a for key, (a, b) in zip(weights, pairwise(counts), strict=True) if b > a}


def pipeline_shares(
    stages: Sequence[int], operations: Sequence[int], passes: Sequence[int]
) -> list[float]:
    """Return each pipeline member's share of a lease's credit.

    `stages` has each member's stage. A false count of passes moves credit only within its own
    stage.
    """
    counts = passes if len(passes) == len(stages) else [1] * len(stages)
    shares = []
    for stage, count in zip(stages, counts, strict=True):
        fellows = [other for its, other in zip(stages, counts, strict=True) if its == stage]
        within = count / sum(fellows) if sum(fellows) else 1 / len(fellows)
        shares.append(within * operations[stage] / sum(operations))
    return shares
