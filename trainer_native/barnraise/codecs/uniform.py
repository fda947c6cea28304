"""This codec sends codes of 1 to 8 bits, which stand for evenly spaced levels about zero.

Each block of values has a spacing of its own.
"""

import math

import torch
from torch import Tensor

from barnraise.codecs import packing

BLOCK = 256
_MAX_BITS = 8
_REFINEMENTS = 2


def max_size(shape: tuple[int, ...]) -> int:
    count = math.prod(shape)
    return 1 + packing.HALF_BYTES * math.ceil(count / BLOCK) + count


def encode(values: Tensor, bits: float) -> bytes:
    width, count = min(max(round(bits), 1), _MAX_BITS), values.numel()
    blocks, middle = _to_blocks(values), _middle(width)
    spacing = blocks.abs().amax(1, keepdim=True) / (middle + 0.5)  # [blocks, 1]
    for _ in range(_REFINEMENTS):  # Least squares, which lowers the error at each turn.
        levels = _nearest_codes(blocks, spacing, middle) - middle
        levels.view(-1)[count:] = 0
        spacing = (blocks * levels).sum(1, keepdim=True) / levels.square().sum(1, keepdim=True)
    spacing = spacing.to(torch.bfloat16).float()
    codes = _nearest_codes(blocks, spacing, middle).flatten()[:count]
    return bytes([width]) + packing.pack_halves(spacing) + packing.pack_codes(codes, width)


def decode(payload: bytes, shape: tuple[int, ...]) -> Tensor:
    width, count = payload[0], math.prod(shape)
    packing.require(1 <= width <= _MAX_BITS, f"codes cannot have {width} bits")
    block_count = math.ceil(count / BLOCK)
    split = 1 + packing.HALF_BYTES * block_count
    spacing = packing.unpack_halves(payload[1:split], block_count).view(-1, 1)
    blocks = _to_blocks(packing.unpack_codes(payload[split:], count, width))
    return ((blocks - _middle(width)) * spacing).flatten()[:count].view(shape)


def _to_blocks(values: Tensor) -> Tensor:
    """Return the values in the shape [blocks, BLOCK], padded with zeros."""
    padding = (0, -values.numel() % BLOCK)
    return torch.nn.functional.pad(values.flatten().float(), padding).view(-1, BLOCK)


def _middle(width: int) -> float:
    return float(2**width - 1) / 2


def _nearest_codes(blocks: Tensor, spacing: Tensor, middle: float) -> Tensor:
    return (torch.nan_to_num(blocks / spacing) + middle).round().clamp(0, 2 * middle)
