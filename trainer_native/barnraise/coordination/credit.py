"""What accepted work is worth."""

MILLICREDITS = 1_000
DEPOSIT_LEASES = 3
"""A challenge's deposit, over the lease's own credit. A referee may have to do it twice."""
REWARD_SHARE = 0.2
"""Of what a cheat forfeits. Any more, and cheats would gain by challenging themselves."""
_OPERATIONS_PER_MILLICREDIT = 10**6


def millicredits_for(operations: int) -> int:
    """One credit is a billion operations. Rounding down means that splitting work gains nothing."""
    return operations // _OPERATIONS_PER_MILLICREDIT
