"""This module holds a frozen base at four bits a value, in QLoRA's NormalFloat.

The site packs the base once, and unpacking is a look-up and one product. So every device, with a
card or without, trains on the same numbers, which audits need and a library's kernels do not
promise.
"""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from barnraise.models.frozen import FrozenLinear
from barnraise.models.tensor_files import TensorFile

_BLOCK = 64
_CODES, _SCALES, _LEVELS = ".codes", ".scales", "four_bit_levels"


def pack_base(base: TensorFile, linears: Iterable[str], transposed: bool, target: Path) -> None:
    """Pack the matrices whose names end with one of `linears`, and copy the rest."""
    endings, levels = tuple(f".{name}.weight" for name in linears), _normal_levels()
    tensors = {_LEVELS: levels}
    for name, tensor in base.items():
        if name.endswith(endings) and tensor.shape[not transposed] % 2 == 0:
            matrix = (tensor.T if transposed else tensor).float()  # [outputs, inputs]
            blocks = matrix.reshape(len(matrix), -1, math.gcd(matrix.shape[1], _BLOCK))
            scales = blocks.abs().amax(2, keepdim=True)
            shares = (blocks / scales).nan_to_num().contiguous()
            codes = torch.bucketize(shares, (levels[1:] + levels[:-1]) / 2).byte().flatten(1)
            layer = name.removesuffix(".weight")
            tensors[layer + _CODES] = codes[:, 0::2] | codes[:, 1::2] << 4
            tensors[layer + _SCALES] = scales.contiguous()
        else:
            tensors[name] = tensor
    save_file(tensors, target)


def packed_layers(base: Iterable[str]) -> list[str]:
    return [name.removesuffix(_CODES) for name in base if name.endswith(_CODES)]


class FourBitLinear(FrozenLinear):
    STORED = (_CODES, _SCALES, _LEVELS)
    """In a packed base, the names of this layer's tensors have these endings."""

    scales: Tensor
    levels: Tensor

    def __init__(self, base: Mapping[str, Tensor], name: str) -> None:
        """Take the layer's codes and scales from `base`. The caller must load any bias."""
        codes = torch.nn.Parameter(base[name + _CODES], requires_grad=False)
        bias = torch.nn.Parameter(torch.empty(len(codes), device="meta"))
        super().__init__(codes, bias if f"{name}.bias" in base else None)
        self.in_features *= 2  # Each byte holds two codes.
        self.register_buffer("scales", base[name + _SCALES])
        self.register_buffer("levels", base[_LEVELS])

    def unpacked(self, rows: slice = slice(None)) -> Tensor:
        pairs, scales = self.weight[rows], self.scales[rows]
        codes = torch.stack([pairs & 15, pairs >> 4], 2).int()
        return (self.levels[codes].view(*scales.shape[:2], -1) * scales).flatten(1)


def _normal_levels() -> Tensor:
    """Return sixteen levels that are about equally likely under a normal distribution.

    One of them is exactly zero.
    """
    outermost = 1 - (1 / 30 + 1 / 32) / 2
    below, above = (torch.special.ndtri(torch.linspace(0.5, outermost, n)) for n in (8, 9))
    levels: Tensor = torch.cat([-below[1:].flip(0), above]) / above[-1]
    return levels
