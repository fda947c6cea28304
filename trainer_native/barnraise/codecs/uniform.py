"""Evenly spaced levels about zero, with one spacing for each block."""

import torch
from torch import Tensor

from barnraise.codecs import packing
from barnraise.protocol.work import Codec

_REFINEMENTS = 2


def size(count: int, codec: Codec) -> int:
    return _scale_bytes(count, codec) + packing.code_bytes(count, codec.bits)


def encode(values: Tensor, codec: Codec) -> bytes:
    blocks, real = packing.to_blocks(values, codec.block)  # [blocks, block]
    middle = _middle(codec)
    spacing = blocks.abs().amax(1, keepdim=True) / (middle + 0.5)  # [blocks, 1]
    for _ in range(_REFINEMENTS):  # Least squares, which lowers the error at each turn.
        levels = (_nearest_codes(blocks, spacing, middle) - middle) * real
        spacing = (blocks * levels).sum(1, keepdim=True) / levels.square().sum(1, keepdim=True)
    spacing = spacing.to(torch.bfloat16).float()
    codes = _nearest_codes(blocks, spacing, middle).flatten()[: values.numel()]
    return packing.pack_scales(spacing) + packing.pack_codes(codes, codec.bits)


def decode(payload: memoryview, count: int, codec: Codec) -> Tensor:
    split = _scale_bytes(count, codec)
    spacing = packing.unpack_scales(payload[:split]).view(-1, 1)
    codes = packing.unpack_codes(payload[split:], count, codec.bits)
    blocks = torch.nn.functional.pad(codes, (0, -count % codec.block)).view(-1, codec.block)
    return ((blocks.float() - _middle(codec)) * spacing).flatten()[:count]


def _middle(codec: Codec) -> float:
    return float(2**codec.bits - 1) / 2


def _scale_bytes(count: int, codec: Codec) -> int:
    return packing.SCALE_BYTES * packing.block_count(count, codec.block)


def _nearest_codes(blocks: Tensor, spacing: Tensor, middle: float) -> Tensor:
    return (torch.nan_to_num(blocks / spacing) + middle).round().clamp(0, 2 * middle)
