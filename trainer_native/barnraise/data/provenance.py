"""This module tracks which rows hold which records, so that records can be withdrawn.

Rows are numbered as they were made, before they were dealt into shards. The index is a file of
entries, each of which says that some rows hold some lines of a source.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from barnraise.protocol.errors import Code, RefusedError

MAX_LINE_RANGES = 1_000
ENTRY = np.dtype(
    [
        (name, "<i8")
        for name in ("first_row", "end_row", "source", "part", "first_line", "last_line")
    ]
)

_ENTRIES_AT_ONCE = 2**16

Spans = Sequence[Sequence[int]]
"""A span is a pair of a first number and the number after the last."""


@lru_cache(maxsize=16)
def part_number(part: str) -> int:
    """Return the number that stands in the index for a file within an archive."""
    digest = hashlib.blake2b(part.encode(errors="replace"), digest_size=7).digest()
    return int.from_bytes(digest, "little")


def read_index(path: Path) -> Iterator[NDArray[np.void]]:
    with path.open("rb") as file:
        while len(entries := np.fromfile(file, ENTRY, _ENTRIES_AT_ONCE)):
            yield entries


def parse_lines(text: str) -> Spans:
    """Parse text such as "3, 120-180", which counts from one, into spans that count from zero."""
    parts = re.split(r"[,;\s]+", re.sub(r"\s*[-\u2013]\s*", "-", text.strip(" ,;\r\n\t")))
    found = [re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", part) for part in parts]
    spans = [(int(match[1]) - 1, int(match[2] or match[1])) for match in found if match]
    if len(spans) < len(parts) or any(not 0 <= first < end for first, end in spans):
        raise RefusedError(Code.INVALID, "Give lines as numbers from 1 and ranges: 3, 120-180.")
    if len(spans) > MAX_LINE_RANGES:
        raise RefusedError(Code.TOO_LARGE, f"Give at most {MAX_LINE_RANGES:,} ranges of lines.")
    return spans


def rows_holding(index: Path, source: int, part: str, lines: Spans | None) -> Spans:
    """Return the spans of the rows that hold any of a source's given lines.

    If `lines` is None, every line counts. If `part` is empty, every part of the source counts.
    """
    found = [np.empty((0, 2), np.int64)]
    for entries in read_index(index):
        entries = entries[entries["source"] == source]
        if part:
            entries = entries[entries["part"] == part_number(part)]
        if lines is not None:
            hit = np.zeros(len(entries), np.bool_)
            for first, end in lines:
                hit |= (entries["last_line"] > first) & (entries["first_line"] <= end)
            entries = entries[hit]
        found.append(_joined(np.stack([entries["first_row"], entries["end_row"]], 1)))
    spans: Spans = _joined(np.concatenate(found)).tolist()
    return spans


def _joined(spans: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the same rows in as few spans as possible."""
    if not len(spans := spans[spans[:, 0] < spans[:, 1]]):
        return spans
    firsts, ends = spans[np.argsort(spans[:, 0])].T
    ends = np.maximum.accumulate(ends)
    apart = firsts[1:] > ends[:-1]
    return np.stack([firsts[np.r_[True, apart]], ends[np.r_[apart, True]]], 1)


def among(rows: NDArray[np.int64], spans: Iterable[Sequence[int]]) -> NDArray[np.bool_]:
    """Return whether each row lies in any of the spans. The rows must be in rising order."""
    inside = np.zeros(len(rows), np.bool_)
    for span in spans:
        inside[slice(*np.searchsorted(rows, span))] = True
    return inside


def rows_in_shard(place: int, shards: int, rows: int, withdrawn: Spans) -> NDArray[np.int64]:
    """Return the numbers of the rows in the shard at `place`, without the withdrawn ones.

    `rows` is the number of rows in all, and `shards` is how many shards they were first dealt into.
    """
    dealt = np.arange(place, rows, shards)
    return dealt[~among(dealt, withdrawn)]
