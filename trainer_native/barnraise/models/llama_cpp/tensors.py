"""This module reads a folder's tensors one at a time, named and laid out as llama.cpp has them."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from barnraise.models.llama_cpp.families import Decoder, head_width, query_factor
from barnraise.protocol.architectures.classic import Gpt2, GptNeox
from barnraise.protocol.architectures.llama_like import Gemma, Gemma2, Gemma3, Llama, Mistral
from barnraise.protocol.exports import WEIGHT_FILES, published_name

Array = NDArray[Any]

_TYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
}
"""numpy has no bfloat16, so bfloat16 values are moved as their raw bits."""
_LENGTH_BYTES = 8


class StoredTensors:
    def __init__(self, folder: Path) -> None:
        self.entries: dict[str, dict[str, Any]] = {}
        for path in sorted(path for path in folder.iterdir() if WEIGHT_FILES.fullmatch(path.name)):
            with path.open("rb") as file:
                header = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
                header.pop("__metadata__", None)
                place = {"path": path, "start": file.tell()}
                self.entries |= {name: entry | place for name, entry in header.items()}

    @property
    def precision(self) -> str:
        return str(max(self.entries.values(), key=lambda e: math.prod(e["shape"]))["dtype"])

    def read(self, name: str, precision: str) -> Array:
        """Return a tensor as it is stored, or widened to float32."""
        entry = self.entries[name]
        start, count = entry["start"] + entry["data_offsets"][0], math.prod(entry["shape"])
        values = np.fromfile(entry["path"], _TYPES[entry["dtype"]], count, offset=start)
        if entry["dtype"] == "BF16" and precision == "F32":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(_TYPES[precision], copy=False).reshape(entry["shape"])


@dataclass(frozen=True)
class Planned:
    name: str
    shape: tuple[int, ...]
    precision: str
    values: Callable[[], Array]

    @property
    def dtype(self) -> np.dtype[Any]:
        return _TYPES[self.precision]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def planned_tensors(stored: StoredTensors, model: Decoder, family: str) -> list[Planned]:
    import gguf

    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names, planned = gguf.get_tensor_name_map(kind, model.layers), []
    for own in stored.entries:
        name = names.get_name(published_name(own, model.model_type), (".weight", ".bias"))
        assert name, own
        planned.append(_planned(stored, model, own, name))
        if name == "token_embd.weight" and isinstance(model, GptNeox) and model.tie_word_embeddings:
            planned.append(_planned(stored, model, own, "output.weight"))
    scaling = model.rope_scaling if isinstance(model, Llama | Mistral) else None
    if isinstance(model, Llama | Mistral) and scaling and scaling.rope_type == "llama3":
        factors = _llama3_factors(model)
        planned.append(Planned("rope_freqs.weight", factors.shape, "F32", lambda: factors))
    return planned


def _planned(stored: StoredTensors, model: Decoder, own: str, name: str) -> Planned:
    shape, part = tuple(stored.entries[own]["shape"]), name.split(".")[-2]
    queries = "attn_q_norm" if isinstance(model, Gemma3) else "attn_q"
    factor = query_factor(model) if part == queries else 1.0
    is_exact = len(shape) == 2 and factor == 1 and part != "position_embd"
    precision = stored.entries[own]["dtype"] if is_exact else "F32"
    transposed = isinstance(model, Gpt2) and name.startswith("blk.")
    read = partial(stored.read, own, precision)

    def values() -> Array:
        laid_out = _laid_out(read().T if transposed else read(), model, part)
        return np.ascontiguousarray(laid_out if factor == 1 else laid_out * np.float32(factor))

    return Planned(name, shape[::-1] if transposed else shape, precision, values)


def _laid_out(values: Array, model: Decoder, part: str) -> Array:
    width, rest = head_width(model), values.shape[1:]
    if isinstance(model, Llama | Mistral) and part in ("attn_q", "attn_k"):
        # transformers rotates a head's first half with its second, and llama.cpp neighbours.
        return values.reshape(-1, 2, width // 2, *rest).swapaxes(1, 2).reshape(values.shape)
    if isinstance(model, GptNeox) and part == "attn_qkv":
        # From each head's query, key and value to all queries, all keys and all values.
        return values.reshape(-1, 3, width, *rest).swapaxes(0, 1).reshape(values.shape)
    if isinstance(model, Gemma | Gemma2 | Gemma3) and part.endswith("norm"):
        return values + np.float32(1)  # Gemma stores a norm's distance from one.
    return values


def _llama3_factors(model: Llama | Mistral) -> Array:
    """Return how much each frequency is slowed: short waves not at all, and long ones fully."""
    scaling, width = model.rope_scaling, head_width(model)
    assert scaling
    low, high = scaling.low_freq_factor or 1.0, scaling.high_freq_factor or 4.0
    wavelengths = 2 * math.pi * model.rope_theta ** (np.arange(0, width, 2) / width)
    turns = (scaling.original_max_position_embeddings or model.positions or 0) / wavelengths
    unscaled = np.clip((turns - low) / (high - low), 0, 1)
    factors: Array = (1 / ((1 - unscaled) / scaling.factor + unscaled)).astype(np.float32)
    return factors
