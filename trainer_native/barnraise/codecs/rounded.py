"""This codec rounds values to whole multiples of one spacing, and entropy codes them.

The rate can be a fraction of a bit. The spacing is the one at which normal values would take the
bits that were asked for. No other distribution of the same variance has more entropy, so real
tensors take those bits or fewer. The exception is values of nearly one size, as a few steps of Adam
give: a wide spacing would round them all to zero, so it is narrowed until the error is as small as
the bits promise.
"""

import math
import struct
import zlib
from functools import lru_cache
from statistics import NormalDist

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from barnraise.codecs import packing

_HEAD = struct.Struct("<Bf")  # the largest multiple, the spacing
# A Huffman code spends at least a bit on each byte, so narrow codes share one.
_CODES_IN_A_BYTE = {2: 3, 7: 2, 127: 1}
_WIDEST = max(_CODES_IN_A_BYTE)
_CLIPPING_ALLOWED = 0.005  # Mean square, in spacings. Rounding itself costs a twelfth.
_NARROWING = 0.85
_VECTOR_BITS = 4.0  # Norms and biases are few, and every activation passes through them.


def max_size(shape: tuple[int, ...]) -> int:
    return _HEAD.size + packing.max_deflated_bytes(math.prod(shape))


def encode(values: Tensor, bits: float) -> bytes:
    bits = bits if values.ndim > 1 else max(bits, _VECTOR_BITS)
    values = values.flatten()
    least, greatest = torch.aminmax(values)
    peak, energy = max(-least.item(), greatest.item()), _dot(values, values)
    if not 0 < energy < math.inf:  # All zeros, or not finite: the spacing alone says which.
        return _pack(torch.zeros_like(values), min(_CODES_IN_A_BYTE), energy)

    finest = peak / _WIDEST
    spacing = max(_spacing_for(bits) * math.sqrt(energy / len(values)), finest)
    while True:
        multiples, largest = _round(values, spacing, peak)
        overlap = _dot(values, multiples)
        fitted = overlap / max(_dot(multiples, multiples), 1)  # Least squares.
        if 1 - fitted * overlap / energy <= error_bound(bits) or spacing == finest:
            return _pack(multiples, largest, fitted)
        spacing = max(_NARROWING * spacing, finest)


def error_bound(bits: float) -> float:
    """Return the bound on the squared error, as a share of the values' own sum of squares.

    Normally distributed values come a little under it.
    """
    return float(1.7 * 4**-bits)


def decode(payload: bytes, shape: tuple[int, ...]) -> Tensor:
    packing.require(len(payload) > _HEAD.size, "a tensor is cut short")
    largest, spacing = _HEAD.unpack_from(payload)
    packing.require(largest in _CODES_IN_A_BYTE, f"multiples cannot go up to {largest}")
    count = math.prod(shape)
    packed, rest = packing.inflate(
        payload[_HEAD.size :], math.ceil(count / _CODES_IN_A_BYTE[largest])
    )
    packing.require(not rest, "a tensor has bytes to spare")
    with np.errstate(all="ignore"):  # Screening refuses what is not finite.
        table = _multiples_in_bytes(largest) * np.float32(spacing)  # [256, codes]
    values = table.take(np.frombuffer(packed, np.uint8), axis=0, mode="clip")
    return torch.from_numpy(values.reshape(-1)[:count].reshape(shape))


def _round(values: Tensor, spacing: float, peak: float) -> tuple[Tensor, int]:
    """Round values to multiples of the spacing, in the narrowest range that clips next to nothing.

    Return the multiples, and the largest multiple that the range allows.
    """
    multiples = (values / spacing).round_()
    for largest in _CODES_IN_A_BYTE:
        if peak / spacing < largest + 0.5:
            break
        clipped = torch.nn.functional.softshrink(multiples, largest)
        if _dot(clipped, clipped) <= _CLIPPING_ALLOWED * len(values):
            return multiples.sub_(clipped), largest
    return multiples, largest


def _pack(multiples: Tensor, largest: int, spacing: float) -> bytes:
    """Pack the multiples into a payload.

    Each byte is a number whose digits, lowest first, are multiples plus `largest`.
    """
    share, base = _CODES_IN_A_BYTE[largest], 2 * largest + 1
    if spare := -len(multiples) % share:
        multiples = torch.nn.functional.pad(multiples, (0, spare))
    places = [base**place for place in range(share)]
    numbers = multiples.view(-1, share) @ multiples.new_tensor(places) + largest * sum(places)
    packed = numbers.to(torch.uint8).cpu().numpy().tobytes()
    return _HEAD.pack(largest, spacing) + packing.deflate(packed, zlib.Z_HUFFMAN_ONLY)


@lru_cache
def _multiples_in_bytes(largest: int) -> NDArray[np.float32]:
    base = 2 * largest + 1
    digits = np.arange(256)[:, None] // base ** np.arange(_CODES_IN_A_BYTE[largest]) % base
    return np.asarray(digits - largest, np.float32)


def _dot(left: Tensor, right: Tensor) -> float:
    return left.dot(right).item()


@lru_cache
def _spacing_for(bits: float) -> float:
    """Find by bisection the spacing, in standard deviations, at which normal values take `bits`."""
    low, high = 0.01, 8.0
    for _ in range(20):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _entropy_of_rounded_normal(middle) > bits else (low, middle)
    return high


def _entropy_of_rounded_normal(spacing: float) -> float:
    cdf, reach = NormalDist().cdf, math.ceil(6 / spacing)
    chances = (
        cdf((k + 0.5) * spacing) - cdf((k - 0.5) * spacing) for k in range(-reach, reach + 1)
    )
    return -sum(chance * math.log2(chance) for chance in chances if chance > 0)
