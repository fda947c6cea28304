"""Both top-k codecs use this module to cut a tensor into tiles and mark their largest values."""

import math
import zlib

import torch
from torch import Tensor

from barnraise.codecs import packing

SIDE = 64


def tiled_shape(shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """Return the number of tiles down and across, and a tile's rows and columns.

    A vector counts as a matrix of one row.
    """
    rows, columns = math.prod(shape[:-1]), shape[-1]
    height, width = min(rows, SIDE), min(columns, SIDE)
    return math.ceil(rows / height), math.ceil(columns / width), height, width


def to_tiles(values: Tensor) -> Tensor:
    """Cut a tensor into tiles of the shape [down, across, height, width], padded with zeros."""
    down, across, height, width = tiled_shape(tuple(values.shape))
    matrix = values.reshape(-1, values.shape[-1])
    padding = (0, across * width - matrix.shape[1], 0, down * height - matrix.shape[0])
    padded = torch.nn.functional.pad(matrix, padding)
    return padded.view(down, height, across, width).transpose(1, 2).contiguous()


def from_tiles(tiles: Tensor, shape: tuple[int, ...]) -> Tensor:
    matrix = tiles.transpose(1, 2).flatten(2).flatten(0, 1)
    return matrix[: math.prod(shape[:-1]), : shape[-1]].reshape(shape)


def largest(tiles: Tensor, share: float) -> Tensor:
    """Return a mask of that share of each tile which is largest in magnitude, leaving out zeros."""
    flat = tiles.flatten(2)
    keep = min(max(round(share * flat.shape[2]), 1), flat.shape[2])
    places = flat.abs().topk(keep, sorted=False).indices
    chosen = torch.zeros_like(flat, dtype=torch.bool).scatter_(2, places, True)
    return (chosen & (flat != 0)).view_as(tiles)


def max_mask_bytes(shape: tuple[int, ...]) -> int:
    return packing.max_deflated_bytes(packing.code_bytes(math.prod(tiled_shape(shape)), 1))


def pack_mask(mask: Tensor) -> bytes:
    bitmap = packing.pack_codes(mask, 1)
    # Runs of zeros pay only in a very sparse mask.
    return min((packing.deflate(bitmap, s) for s in (zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE)), key=len)


def unpack_mask(payload: bytes, shape: tuple[int, ...]) -> tuple[Tensor, bytes]:
    """Return the mask at the start of a payload, and the bytes that follow it."""
    count = math.prod(tiled_shape(shape))
    bitmap, rest = packing.inflate(payload, packing.code_bytes(count, 1))
    return packing.unpack_codes(bitmap, count, 1).bool().view(tiled_shape(shape)), rest
