"""What the encodings share: blocks of values, narrow codes, and 16-bit scales."""

import math

import numpy as np
import torch
from torch import Tensor

SCALE_BYTES = 2


def block_count(values: int, block: int) -> int:
    return math.ceil(values / block)


def to_blocks(values: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """Values as [blocks, block], padded with zeros, and a mask of the ones that are real."""
    count = values.numel()
    padded = torch.nn.functional.pad(values.flatten().float(), (0, -count % block))
    real = torch.arange(padded.numel(), device=values.device) < count
    return padded.view(-1, block), real.view(-1, block)


def code_bytes(values: int, bits: int) -> int:
    return math.ceil(values * bits / 8)


def pack_codes(codes: Tensor, bits: int) -> bytes:
    """Codes of `bits` bits each, as one stream that fills each byte from its lowest bit."""
    narrow = codes.to(torch.uint8).cpu().numpy()
    groups = np.pad(narrow, (0, -len(narrow) % 8)).reshape(-1, 8)  # 8 codes fill `bits` bytes
    words = np.zeros(len(groups), dtype="<u8")
    for place in range(8):
        words |= groups[:, place].astype("<u8") << np.uint64(place * bits)
    return words.view(np.uint8).reshape(-1, 8)[:, :bits].tobytes()[: code_bytes(len(narrow), bits)]


def unpack_codes(payload: memoryview, count: int, bits: int) -> Tensor:
    # A word starts at each group of 8 codes. Words overlap, and the mask drops what is not theirs.
    stream = bytes(payload) + bytes(8)
    words = np.ndarray(block_count(count, 8), "<u8", stream, strides=(bits,)).copy()
    codes = np.empty((len(words), 8), dtype=np.uint8)
    for place in range(8):
        codes[:, place] = words >> np.uint64(place * bits)
    codes &= 2**bits - 1
    return torch.from_numpy(codes.reshape(-1)[:count])


def pack_scales(scales: Tensor) -> bytes:
    """As bfloat16, which has float32's range: updates late in a run underflow in float16."""
    return scales.to(torch.bfloat16).view(torch.int16).cpu().numpy().astype("<i2").tobytes()


def unpack_scales(payload: memoryview) -> Tensor:
    upper_halves = np.frombuffer(payload, dtype="<u2").astype(np.uint32)
    return torch.from_numpy((upper_halves << 16).view(np.float32))
