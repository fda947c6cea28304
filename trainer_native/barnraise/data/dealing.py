"""This module deals a spool of rows into shards, and gives each source its share."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from barnraise.data.packing import Spool
from barnraise.data.provenance import read_index
from barnraise.data.shards import write_shard
from barnraise.protocol.messages import Message

SHARD_BYTES = 2**23
"""A shard holds about this many bytes of rows, measured in the spool, where a token takes four."""

_MAX_GROWTH = 4


class ShardFile(Message):
    path: Path
    rows: int


def weighted_rows(rows: Sequence[int], weights: Sequence[float | None]) -> list[int]:
    """Return how many rows each source gets under the weights.

    Small sources are repeated. Once the total would grow past a limit, large ones are thinned out.
    """
    if not any(weights):
        return list(rows)
    given = [(weight or 1.0) * bool(count) for weight, count in zip(weights, rows, strict=True)]
    each = max(count / weight for count, weight in zip(rows, given, strict=True) if weight)
    each = min(each, _MAX_GROWTH * sum(rows) / sum(given))
    return [max(round(each * weight), bool(weight)) for weight in given]


def deal(spool: Spool, rows: Sequence[int], wanted: Sequence[int]) -> list[ShardFile]:
    """Deal the rows out like cards, so that each shard is a fair sample of all the data.

    The spool has `rows` of each source in turn, and these are stretched or thinned to `wanted`.
    """
    have, want = np.array(rows), np.array(wanted)
    row_bytes, total = spool.width * spool.dtype.itemsize, sum(wanted)
    count = min(math.ceil(total * row_bytes / SHARD_BYTES), total)
    files = []
    with spool.path.open("rb", buffering=0) as file:
        for place in range(count):
            numbers = np.arange(place, total, count)
            source = np.searchsorted(want.cumsum(), numbers, "right")
            within = (numbers - _starts(want)[source]) * have[source] // want[source]
            share = np.empty((len(numbers), spool.width), spool.dtype)
            for row, origin in zip(share, (_starts(have)[source] + within).tolist(), strict=True):
                file.seek(origin * row_bytes)
                file.readinto(row.data)
            write_shard(path := spool.path.with_name(f"{spool.path.name}-{place}"), share)
            files.append(ShardFile(path=path, rows=len(share)))
    spool.path.unlink()
    return files


def write_index(spool: Spool, rows: Sequence[int], wanted: Sequence[int], target: Path) -> None:
    """Write the spool's index to `target`, with the rows numbered as `deal` numbers them."""
    have, want = np.array(rows), np.array(wanted)
    spool.flush()
    with target.open("wb") as file:
        for entries in read_index(spool.index):
            source = entries["source"]
            for edge in ("first_row", "end_row"):
                within = entries[edge] - _starts(have)[source]
                stretched = -(-within * want[source] // np.maximum(have[source], 1))
                entries[edge] = _starts(want)[source] + stretched
            entries.tofile(file)


def _starts(counts: np.ndarray) -> np.ndarray:
    starts: np.ndarray = counts.cumsum() - counts
    return starts
