"""A shard is a safetensors file with one matrix of tokens. A lease reads rows in a seeded order."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.work import DataRange

Rows = NDArray[np.int64]
"""[rows, context + 1]: all but the last token are inputs, and all but the first are targets."""

_KEY = "tokens"


def write_shard(path: Path, rows: NDArray[np.uint32] | Rows) -> None:
    narrowest = np.min_scalar_type(rows.max(initial=0))
    save_file({_KEY: np.ascontiguousarray(rows, dtype=narrowest)}, path, {"barnraise_shard": "1"})


def read_shard(path: Path) -> Rows:
    return load_file(path)[_KEY].astype(np.int64)


def mix(values: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """MurmurHash3's 32-bit finaliser. It is one to one, so sorting by it never meets a tie."""
    values = (values ^ (values >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    values = (values ^ (values >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return values ^ (values >> np.uint32(16))


def row_order(rows: int, seed: int) -> NDArray[np.intp]:
    key = mix(np.array([seed], dtype=np.uint32))
    return np.argsort(mix(mix(np.arange(rows, dtype=np.uint32)) ^ key))


def read_ranges(ranges: Sequence[DataRange], locate: Callable[[str], Path]) -> Rows:
    """The rows of a lease, in the order in which it trains on them."""
    shards = {name: load_file(locate(name))[_KEY] for name in {part.shard.hash for part in ranges}}
    pieces = []
    for part in ranges:
        shard = shards[part.shard.hash]
        if part.first + part.count > len(shard):
            raise BarnraiseError("The lease names rows that its shard does not have.")
        pieces.append(shard[row_order(len(shard), part.seed)[part.first : part.first + part.count]])
    return np.concatenate(pieces).astype(np.int64)
