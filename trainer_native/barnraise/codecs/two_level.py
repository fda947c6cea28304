"""Two bits a value: a sign, and one of a block's two magnitudes.

The magnitudes are the means of the values below and above the block's mean magnitude, so each
block keeps the sum of its magnitudes.
"""

import torch
from torch import Tensor

from barnraise.codecs import packing
from barnraise.protocol.work import Codec

_BITS = 2


def size(count: int, codec: Codec) -> int:
    return _scale_bytes(count, codec) + packing.code_bytes(count, _BITS)


def encode(values: Tensor, codec: Codec) -> bytes:
    blocks, real = packing.to_blocks(values, codec.block)  # [blocks, block]
    magnitudes = blocks.abs()
    large = magnitudes > _mean_where(magnitudes, real)
    levels = torch.cat([_mean_where(magnitudes, real & ~large), _mean_where(magnitudes, large)], 1)
    codes = large.to(torch.uint8) + 2 * (blocks < 0).to(torch.uint8)
    return packing.pack_scales(levels) + packing.pack_codes(
        codes.flatten()[: values.numel()], _BITS
    )


def decode(payload: memoryview, count: int, codec: Codec) -> Tensor:
    split = _scale_bytes(count, codec)
    levels = packing.unpack_scales(payload[:split]).view(-1, 2)  # [blocks, (small, large)]
    codes = packing.unpack_codes(payload[split:], count, _BITS)
    blocks = torch.nn.functional.pad(codes, (0, -count % codec.block)).view(-1, codec.block)
    return torch.cat([levels, -levels], 1).gather(1, blocks.long()).flatten()[:count]


def _scale_bytes(count: int, codec: Codec) -> int:
    return 2 * packing.SCALE_BYTES * packing.block_count(count, codec.block)


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp(min=1)
