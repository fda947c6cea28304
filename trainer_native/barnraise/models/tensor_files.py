"""This module reads and writes safetensors files one tensor at a time.

So no whole copy of a large file is ever in memory.
"""

import json
import math
import struct
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import torch
from safetensors import safe_open
from safetensors.torch import load
from torch import Tensor

from barnraise.codecs.frame import Shapes
from barnraise.protocol.exports import Precision

_TYPE_NAMES: dict[Precision, str] = {"float32": "F32", "bfloat16": "BF16", "float16": "F16"}
_ALIGNMENT = 8
_READ_WHOLE_BYTES = 2**22
"""A file of up to this size is read at once, since opening it costs more than a small tensor."""


class TensorFile(Mapping[str, Tensor]):
    def __init__(self, path: Path, device: str = "cpu") -> None:
        """Each tensor goes to `device` as it is read."""
        self._path, self._device = path, device
        with safe_open(path, "pt") as file:
            self._names: list[str] = sorted(file.keys())
            self.shapes: Shapes = {n: tuple(file.get_slice(n).get_shape()) for n in self._names}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.shapes:
            raise KeyError(name)
        if self._whole:
            return self._whole[name].to(self._device, copy=True)
        # Opened anew each time, or the pages of the whole mapped file would pile up in memory.
        with safe_open(self._path, "pt") as file:
            tensor: Tensor = file.get_tensor(name).to(self._device, copy=True)
        return tensor

    @cached_property
    def _whole(self) -> dict[str, Tensor]:
        is_small = self._path.stat().st_size <= _READ_WHOLE_BYTES
        return load(self._path.read_bytes()) if is_small else {}

    def type_of(self, name: str) -> torch.dtype:
        with safe_open(self._path, "pt") as file:
            empty: Tensor = file.get_slice(name)[:0]
        return empty.dtype

    @property
    def precision(self) -> Precision:
        """Return the precision of the file's largest tensor."""
        kind = self.type_of(max(self._names, key=lambda name: math.prod(self.shapes[name])))
        return next((name for name in _TYPE_NAMES if getattr(torch, name) == kind), "float32")

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class TensorWriter:
    """A tensor writer takes the tensors of `shapes` one at a time, in any order.

    The safetensors library wants them all at once.
    """

    def __init__(self, file: BinaryIO, shapes: Shapes, precision: Precision = "float32") -> None:
        self._file, self._precision = file, precision
        self._entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
        end = 0
        for name in sorted(shapes):
            start, end = end, end + stored_bytes(shapes[name], precision)
            self._entries[name] = {
                "dtype": _TYPE_NAMES[precision],
                "shape": shapes[name],
                "data_offsets": (start, end),
            }
        header = json.dumps(self._entries, separators=(",", ":")).encode()
        header += b" " * (-len(header) % _ALIGNMENT)
        self._data_start = file.write(struct.pack("<Q", len(header)) + header)

    def add(self, name: str, tensor: Tensor) -> None:
        self._file.seek(self._data_start + self._entries[name]["data_offsets"][0])
        self._file.write(raw_bytes(tensor, self._precision))


def stored_bytes(shape: tuple[int, ...], precision: Precision) -> int:
    size: int = getattr(torch, precision).itemsize
    return size * math.prod(shape)


def raw_bytes(tensor: Tensor, precision: Precision = "float32") -> memoryview:
    values = tensor.detach().to("cpu", getattr(torch, precision)).contiguous()
    if precision == "float32":
        return values.numpy().astype("<f4", copy=False).data
    return values.view(torch.int16).numpy().astype("<i2", copy=False).data  # numpy has no bfloat16.
