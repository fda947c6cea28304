"""This codec sends the largest cosine coefficients of each tile in bfloat16, as DeMo does.

Decoding multiplies matrices, which processors round differently, so no patch uses this codec.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

from barnraise.codecs import packing, tiles

BITS_FOR_EACH_KEPT = 24  # About eight say where it is.


def max_size(shape: tuple[int, ...]) -> int:
    return tiles.max_mask_bytes(shape) + packing.HALF_BYTES * math.prod(tiles.tiled_shape(shape))


def encode(values: Tensor, bits: float) -> bytes:
    tiled = tiles.to_tiles(values)
    left, right = (_cosines(side).to(values.device) for side in tiled.shape[2:])
    coefficients = left @ tiled @ right.T
    mask = tiles.largest(coefficients, bits / BITS_FOR_EACH_KEPT)
    return tiles.pack_mask(mask) + packing.pack_halves(coefficients[mask])


def decode(payload: bytes, shape: tuple[int, ...]) -> Tensor:
    mask, rest = tiles.unpack_mask(payload, shape)
    kept = packing.unpack_halves(rest, int(mask.sum()))
    coefficients = torch.zeros(mask.shape).masked_scatter_(mask, kept)
    left, right = map(_cosines, mask.shape[2:])
    return tiles.from_tiles(left.T @ coefficients @ right, shape)


@lru_cache
def _cosines(side: int) -> Tensor:
    """Return the matrix of the orthonormal DCT-II, as [frequency, place]."""
    places = torch.arange(side, dtype=torch.float64)
    basis = torch.cos(math.pi * places[:, None] * (places + 0.5) / side)
    return (basis / basis.square().sum(1, keepdim=True).sqrt()).float()
