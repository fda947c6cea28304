"""The default outer step: IsoLoCo's flattened spectrum, then Nesterov momentum."""

import torch
from torch import Tensor

from barnraise.protocol.recipe import MethodSection

OUTER_RATE = 1.5
OUTER_MOMENTUM = 0.7


def outer_step(mean: Tensor, momentum: Tensor, hidden: bool, settings: MethodSection) -> Tensor:
    """What to subtract from one tensor, given its mean update. Moves `momentum` in place."""
    rate = OUTER_RATE if settings.outer_rate is None else settings.outer_rate
    decay = OUTER_MOMENTUM if settings.outer_momentum is None else settings.outer_momentum
    direction = flatten_spectrum(mean) if hidden else mean
    momentum.mul_(decay).add_(direction)
    return rate * (direction + decay * momentum)


def flatten_spectrum(matrix: Tensor) -> Tensor:
    """Set every singular value to their mean."""
    left, singular, right = torch.linalg.svd(matrix, full_matrices=False)  # [m, k], [k], [k, n]
    flattened: Tensor = singular.mean() * (left @ right)
    return flattened
