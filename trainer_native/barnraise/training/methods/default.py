"""The default outer step: IsoLoCo's flattened spectrum, then Nesterov momentum."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from barnraise.protocol.recipe import MethodSection


def outer_settings(shares: Sequence[float], settings: MethodSection) -> tuple[float, float]:
    """The rate and the momentum for a merge of updates with these shares.

    A mean of more updates has less noise, and bears a longer step: from 1 and 0.5 for one update,
    through 1.5 and 0.7 for four, to 2 and 0.7.
    """
    count = 1 / sum(share**2 for share in shares)  # Of equal updates that would be as noisy.
    rate = min(count**0.3, 2.0)
    decay = min(0.5 + 0.1 * math.log2(count), 0.7)
    return (
        rate if settings.outer_rate is None else settings.outer_rate,
        decay if settings.outer_momentum is None else settings.outer_momentum,
    )


def outer_step(mean: Tensor, momentum: Tensor, hidden: bool, rate: float, decay: float) -> Tensor:
    """What to subtract from one tensor, given its mean update. Moves `momentum` in place."""
    direction = flatten_spectrum(mean) if hidden else mean
    momentum.mul_(decay).add_(direction)
    return rate * (direction + decay * momentum)


def flatten_spectrum(matrix: Tensor) -> Tensor:
    """Set every singular value to their mean."""
    left, singular, right = torch.linalg.svd(matrix, full_matrices=False)  # [m, k], [k], [k, n]
    flattened: Tensor = singular.mean() * (left @ right)
    return flattened
