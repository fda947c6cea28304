"""This codec sends the largest values of each tile, as SparseLoCo does.

Each goes as a sign and one of two magnitudes. The magnitudes are the means of the kept values below
and above their mean magnitude.
"""

import math

import torch
from torch import Tensor

from barnraise.codecs import packing, tiles

BITS_FOR_EACH_KEPT = 8  # About six say where it is.
_CODE_BITS = 2
_LEVELS = 2


def max_size(shape: tuple[int, ...]) -> int:
    codes = packing.code_bytes(math.prod(shape), _CODE_BITS)
    return tiles.max_mask_bytes(shape) + _LEVELS * packing.HALF_BYTES + codes


def encode(values: Tensor, bits: float) -> bytes:
    tiled = tiles.to_tiles(values)
    mask = tiles.largest(tiled, bits / BITS_FOR_EACH_KEPT)
    kept = tiled[mask]
    magnitudes = kept.abs()
    large = magnitudes > magnitudes.mean()
    levels = [(magnitudes * side).sum() / side.sum().clamp(min=1) for side in (~large, large)]
    codes = large.to(torch.uint8) + 2 * (kept < 0).to(torch.uint8)
    return (
        tiles.pack_mask(mask)
        + packing.pack_halves(torch.stack(levels))
        + packing.pack_codes(codes, _CODE_BITS)
    )


def decode(payload: bytes, shape: tuple[int, ...]) -> Tensor:
    mask, rest = tiles.unpack_mask(payload, shape)
    split = _LEVELS * packing.HALF_BYTES
    levels = packing.unpack_halves(rest[:split], _LEVELS)
    codes = packing.unpack_codes(rest[split:], int(mask.sum()), _CODE_BITS)
    kept = torch.cat([levels, -levels])[codes.long()]
    return tiles.from_tiles(torch.zeros(mask.shape).masked_scatter_(mask, kept), shape)
