"""This codec sends every value as a float: float32 if the bits allow it, or else bfloat16."""

import math

import numpy as np
import torch
from torch import Tensor

from barnraise.codecs import packing

_FLOAT_BYTES = 4


def max_size(shape: tuple[int, ...]) -> int:
    return _FLOAT_BYTES * math.prod(shape)


def encode(values: Tensor, bits: float) -> bytes:
    if bits < 8 * _FLOAT_BYTES:
        return packing.pack_halves(values)
    return values.cpu().numpy().astype("<f4", copy=False).tobytes()


def decode(payload: bytes, shape: tuple[int, ...]) -> Tensor:
    if len(payload) == max_size(shape):
        return torch.from_numpy(np.frombuffer(payload, "<f4").astype(np.float32)).view(shape)
    return packing.unpack_halves(payload, math.prod(shape)).view(shape)
