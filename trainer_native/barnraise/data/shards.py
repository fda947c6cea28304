"""A shard is a safetensors file with one matrix of rows. A lease reads them in a seeded order."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.work import DataRange

Rows = NDArray[np.integer[Any]]
"""Rows of text have the shape [rows, context + 1].

All but the last token of a row are inputs, and all but the first are targets. A row of single bytes
is a picture.
"""

_MARK_SHIFT = 29
TOKEN = (1 << _MARK_SHIFT) - 1
FIRST = 1 << _MARK_SHIFT
"""This bit marks the first token of a record that must not see those before it in its row."""
MUTED = 2 << _MARK_SHIFT
"""This bit marks a token that is not a target, such as part of a question, or padding."""


def write_shard(path: Path, rows: Rows) -> None:
    if rows.dtype == np.uint8:
        tensors = {"pictures": np.ascontiguousarray(rows)}
    else:
        tokens, marks = rows & TOKEN, (rows >> _MARK_SHIFT).astype(np.uint8).ravel()
        places = np.flatnonzero(np.diff(marks, prepend=np.uint8(0)))
        tensors = {
            "tokens": tokens.astype(np.min_scalar_type(tokens.max(initial=0)), order="C"),
            "mark_places": places.astype(np.uint32),
            "marks": marks[places],
        }
    save_file(tensors, path, {"barnraise_shard": "1"})


def read_shard(path: Path) -> Rows:
    tensors = load_file(path)
    return _rows_at(tensors, np.arange(_length(tensors)))


def mix(values: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Apply MurmurHash3's 32-bit finaliser.

    It is one to one, so sorting by it never meets a tie.
    """
    values = (values ^ (values >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    values = (values ^ (values >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return values ^ (values >> np.uint32(16))


def row_order(rows: int, seed: int) -> NDArray[np.intp]:
    key = mix(np.array([seed], dtype=np.uint32))
    return np.argsort(mix(mix(np.arange(rows, dtype=np.uint32)) ^ key))


def read_ranges(ranges: Sequence[DataRange], locate: Callable[[str], Path]) -> Rows:
    """Return the rows of a lease, in the order in which they are trained on."""
    shards = {name: load_file(locate(name)) for name in {part.shard.hash for part in ranges}}
    pieces = []
    for part in ranges:
        shard, end = shards[part.shard.hash], part.first + part.count
        if end > _length(shard):
            raise BarnraiseError("The lease names rows that its shard does not have.")
        pieces.append(_rows_at(shard, row_order(_length(shard), part.seed)[part.first : end]))
    return np.concatenate(pieces)


def _length(tensors: dict[str, Rows]) -> int:
    return len(tensors["pictures" if "pictures" in tensors else "tokens"])


def _rows_at(tensors: dict[str, Rows], numbers: NDArray[np.intp]) -> Rows:
    if "pictures" in tensors:
        return tensors["pictures"][numbers]
    tokens = tensors["tokens"]
    places = numbers[:, None] * tokens.shape[1] + np.arange(tokens.shape[1])
    marks = np.insert(tensors["marks"], 0, 0).astype(np.int64) << _MARK_SHIFT
    rows: Rows = tokens[numbers] | marks[np.searchsorted(tensors["mark_places"], places, "right")]
    return rows
