"""This module does the cheap checks that every update passes before it can touch a model."""

import math
from collections.abc import Collection

import torch

from barnraise.codecs.frame import Frame, Shapes
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.wording import numbers_apart
from barnraise.protocol.work import Lease
from barnraise.training.fragments import names_in

# AdamW moves a weight by about the learning rate in a step, and by a few times that at most, so
# the sum of a lease's rates bounds an honest update whatever the data. The rest of the margin is
# for weight decay. Over a whole model the moves never all line up.
_MAX_TENSOR_RMS_PER_RATE = 4.0
_MAX_MODEL_RMS_PER_RATE = 1.5


def screen_update(
    update: Frame, shapes: Shapes, hidden: Collection[str], lease: Lease, summed_rates: float
) -> float:
    """Refuse an update that honest steps cannot have produced, given the sum of their rates.

    Return the update's root mean square.
    """
    if update.codec != lease.codec.name:
        raise RefusedError(Code.MALFORMED, f"This is not a frame of the {lease.codec.name} codec.")
    if set(update) != set(names_in(lease.fragment, shapes)):
        raise RefusedError(Code.WRONG_SHAPE, "The tensors are not those that the lease asks for.")
    squares = allowed_squares = 0.0
    count = 0
    for name, tensor in update.items():
        square = torch.linalg.vector_norm(tensor, dtype=torch.float64).item() ** 2
        if not math.isfinite(square):  # No finite float32 values can overflow that sum.
            raise RefusedError(Code.NOT_FINITE, f"{name} holds values that are not finite.")
        reach = summed_rates * (lease.optimiser.hidden_share if name in hidden else 1)
        _check_size(name, square / tensor.numel(), _MAX_TENSOR_RMS_PER_RATE * reach)
        squares, count = squares + square, count + tensor.numel()
        allowed_squares += tensor.numel() * (_MAX_MODEL_RMS_PER_RATE * reach) ** 2
    _check_size("The update", squares / count, math.sqrt(allowed_squares / count))
    if not squares:
        raise RefusedError(Code.NO_CHANGE, "The update is all zeros.")
    return math.sqrt(squares / count)


def _check_size(subject: str, mean_square: float, limit: float) -> None:
    if (size := math.sqrt(mean_square)) > limit:
        has, most = numbers_apart(size, limit)
        raise RefusedError(
            Code.NORM_TOO_LARGE,
            f"{subject} has a root mean square of {has}, "
            f"and the steps that were reported allow at most {most}.",
        )
