"""Reading and writing safetensors files one tensor at a time, so that no copy is ever whole."""

import json
import math
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import torch
from safetensors import safe_open
from torch import Tensor

from barnraise.codecs.frame import Shapes

_FLOAT_BYTES = 4
_ALIGNMENT = 8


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
        # Opened anew each time, or the pages of the whole mapped file would pile up in memory.
        with safe_open(self._path, "pt") as file:
            tensor: Tensor = file.get_tensor(name).to(self._device, copy=True)
        return tensor

    def type_of(self, name: str) -> torch.dtype:
        with safe_open(self._path, "pt") as file:
            empty: Tensor = file.get_slice(name)[:0]
        return empty.dtype

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class TensorWriter:
    """Takes the float32 tensors of `shapes`, in any order. The library wants them all at once."""

    def __init__(self, file: BinaryIO, shapes: Shapes) -> None:
        self._file = file
        self._entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
        end = 0
        for name in sorted(shapes):
            start, end = end, end + _FLOAT_BYTES * math.prod(shapes[name])
            self._entries[name] = {
                "dtype": "F32",
                "shape": shapes[name],
                "data_offsets": (start, end),
            }
        header = json.dumps(self._entries, separators=(",", ":")).encode()
        header += b" " * (-len(header) % _ALIGNMENT)
        self._data_start = file.write(struct.pack("<Q", len(header)) + header)

    def add(self, name: str, tensor: Tensor) -> None:
        self._file.seek(self._data_start + self._entries[name]["data_offsets"][0])
        self._file.write(raw_bytes(tensor))


def raw_bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().numpy().astype("<f4", copy=False).data
