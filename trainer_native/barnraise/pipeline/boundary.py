"""This module encodes activations and gradients as they pass between devices."""

import math

import torch
from torch import Tensor

from barnraise.protocol.packets import BadPacketError
from barnraise.protocol.stages import ActivationBits

_BLOCK = 32
"""Blocks are small, as a few of a pretrained model's activations are hundreds of times the rest."""
_LEVELS = 127


def size_of(values: int, bits: ActivationBits) -> int:
    return math.ceil(values / _BLOCK) * (_BLOCK + 2) if bits == 8 else values * bits // 8


def encode(tensor: Tensor, bits: ActivationBits) -> bytes:
    """Encode a tensor at 32, 16 or 8 bits a value.

    At 8 bits, a bfloat16 scale for each block comes first, and then a signed byte for each value.
    """
    values = tensor.detach().flatten().float()
    if bits != 8:
        return _bytes(values if bits == 32 else values.bfloat16())
    blocks = torch.nn.functional.pad(values, (0, -len(values) % _BLOCK)).view(-1, _BLOCK)
    scales = (blocks.abs().amax(1, keepdim=True) / _LEVELS).bfloat16()
    codes = (blocks / scales.float()).nan_to_num().round().clamp(-_LEVELS, _LEVELS)
    return _bytes(scales.flatten()) + _bytes(codes.flatten().to(torch.int8))


def decode(content: bytes | memoryview, shape: tuple[int, ...], bits: ActivationBits) -> Tensor:
    count = math.prod(shape)
    if not count or len(content) != size_of(count, bits):
        raise BadPacketError("A tensor has the wrong size.")
    raw = torch.frombuffer(bytearray(content), dtype=torch.uint8)
    if bits != 8:
        return raw.view(torch.float32 if bits == 32 else torch.bfloat16).float().view(shape)
    scale_bytes = 2 * math.ceil(count / _BLOCK)
    scales = raw[:scale_bytes].view(torch.bfloat16).float()
    blocks = raw[scale_bytes:].view(torch.int8).view(-1, _BLOCK) * scales[:, None]
    return blocks.flatten()[:count].view(shape)


def _bytes(flat: Tensor) -> bytes:
    return flat.cpu().contiguous().view(torch.uint8).numpy().tobytes()


def values_in(size: int, bits: ActivationBits) -> int:
    """Return how many values `size` bytes hold, counting any that pad the last block."""
    return size // (_BLOCK + 2) * _BLOCK if bits == 8 else size * 8 // bits
