"""The cheap checks that every update passes before it can touch a model."""

import math
from collections.abc import Sequence

import torch

from barnraise.codecs.frame import Shapes, decode_frame
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.work import Codec

# AdamW moves a weight by about the learning rate in a step, and with the default betas by at most
# 2.6 times that, so the sum of a lease's rates bounds an honest update whatever the data. The
# rest of the margin is for weight decay. Over a whole model the moves never all line up.
_MAX_TENSOR_RMS_PER_RATE = 4.0
_MAX_MODEL_RMS_PER_RATE = 1.5


def screen_update(update: bytes, shapes: Shapes, codec: Codec, rates: Sequence[float]) -> None:
    """Refuse an update that the steps with these `rates` cannot have produced."""
    reach = sum(rates)
    squares, count = 0.0, 0
    for name, tensor in decode_frame(update, shapes, codec):
        if not tensor.isfinite().all():
            raise RefusedError(Code.NOT_FINITE, f"{name} holds values that are not finite.")
        square = torch.linalg.vector_norm(tensor, dtype=torch.float64).item() ** 2
        _check_size(name, square / tensor.numel(), _MAX_TENSOR_RMS_PER_RATE * reach)
        squares, count = squares + square, count + tensor.numel()
    _check_size("The update", squares / count, _MAX_MODEL_RMS_PER_RATE * reach)


def _check_size(subject: str, mean_square: float, limit: float) -> None:
    if (size := math.sqrt(mean_square)) > limit:
        raise RefusedError(
            Code.NORM_TOO_LARGE,
            f"{subject} has a root mean square of {size:.3g}, "
            f"and the steps that were reported allow at most {limit:.3g}.",
        )
