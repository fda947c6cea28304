"""What accepted work is worth, and what spending it buys."""

import math

MILLICREDITS = 1_000
DEPOSIT_LEASES = 3
"""A challenge's deposit, over the lease's own credit. A referee may have to do it twice."""
REWARD_SHARE = 0.2
"""Of what a cheat forfeits. Any more, and cheats would gain by challenging themselves."""
MAX_PRIORITY = 4.0
"""So a run on which nothing is spent keeps a quarter of the share of one that has most."""
_BUDGET_PARTS_FOR_MAX_PRIORITY = 10
_OPERATIONS_PER_MILLICREDIT = 10**6


def millicredits_for(operations: int) -> int:
    """One credit is a billion operations. Rounding down means that splitting work gains nothing."""
    return operations // _OPERATIONS_PER_MILLICREDIT


def price_of_max_priority(budget_operations: int) -> int:
    """A tenth of what the whole run earns, in millicredits."""
    return max(millicredits_for(budget_operations) // _BUDGET_PARTS_FOR_MAX_PRIORITY, 1)


def priority_for(millicredits: int, price: int) -> float:
    """A run's weight in the sharing of devices, while so much that was spent on it is unused."""
    return 1 + (MAX_PRIORITY - 1) * min(millicredits / price, 1)


def used_by_work(millicredits: int, price: int, work_millicredits: int) -> int:
    """The part of that work which the run owes to its priority. So a credit buys a credit's work,
    and a budget that is made small to lower the price buys no more."""
    extra_share = 1 - 1 / priority_for(millicredits, price)
    return min(math.ceil(extra_share * work_millicredits), millicredits)
