"""Which rows hold which text, so that text can be withdrawn.

Rows are numbered as they stand in the text, before they are dealt into shards.
"""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Message

MAX_LINE_RANGES = 1_000
_NEWLINE = "\u010a"  # As a byte-level vocabulary spells it.
_ROWS_AT_ONCE = 2**14

Spans = Sequence[Sequence[int]]
"""Pairs of a first number and the one after the last."""


class FileSpan(Message):
    """Where a file's training part is in the text of all files."""

    name: str
    first_token: int
    end_token: int
    first_line: int
    """The line breaks before it."""


def write_line_index(
    stream: NDArray[np.uint32], context: int, tokenizer: Tokenizer, path: Path
) -> None:
    """The line breaks before each row's first token, and before the last row's last."""
    vocabulary = tokenizer.get_vocab()
    breaks = np.zeros(max(vocabulary.values()) + 1, np.uint8)
    for token, number in vocabulary.items():
        breaks[number] = token.count(_NEWLINE)
    rows = stream[: (len(stream) - 1) // context * context].reshape(-1, context)
    parts = (rows[first : first + _ROWS_AT_ONCE] for first in range(0, len(rows), _ROWS_AT_ONCE))
    counts = [[0], *(breaks[part].sum(1, dtype=np.int64) for part in parts)]
    np.concatenate(counts).cumsum().astype("<i8").tofile(path)


def parse_lines(text: str) -> Spans:
    """From "3, 120-180", which counts from one, to spans that count from zero."""
    parts = re.split(r"[,;\s]+", re.sub(r"\s*[-\u2013]\s*", "-", text.strip(" ,;\r\n\t")))
    found = [re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", part) for part in parts]
    spans = [(int(match[1]) - 1, int(match[2] or match[1])) for match in found if match]
    if len(spans) < len(parts) or any(not 0 <= first < end for first, end in spans):
        raise RefusedError(Code.INVALID, "Give lines as numbers from 1 and ranges: 3, 120-180.")
    if len(spans) > MAX_LINE_RANGES:
        raise RefusedError(Code.TOO_LARGE, f"Give at most {MAX_LINE_RANGES:,} ranges of lines.")
    return spans


def rows_holding(file: FileSpan, lines: Spans | None, context: int, line_index: Path) -> Spans:
    """The rows that hold any of those lines of the file, or with None any of the file."""
    breaks = np.memmap(line_index, "<i8", "r")
    first = max(math.ceil(file.first_token / context) - 1, 0)
    end = min((file.end_token - 1) // context + 1, len(breaks) - 1)
    spans = [(first, end)]
    if lines is not None:
        bounds = np.searchsorted(breaks, np.array(lines) + file.first_line).tolist()
        spans = [(max(low - 1, first), min(high, end)) for low, high in bounds]
    return [span for span in spans if span[0] < span[1] and file.first_token < file.end_token]


def among(rows: NDArray[np.int64], spans: Iterable[Sequence[int]]) -> NDArray[np.bool_]:
    """For rows in rising order."""
    inside = np.zeros(len(rows), np.bool_)
    for span in spans:
        inside[slice(*np.searchsorted(rows, span))] = True
    return inside


def rows_in_shard(place: int, shards: int, rows: int, withdrawn: Spans) -> NDArray[np.int64]:
    """Of `rows` in all, that were first dealt into so many shards."""
    dealt = np.arange(place, rows, shards)
    return dealt[~among(dealt, withdrawn)]
