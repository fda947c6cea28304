"""This module reads CSV and TSV, with whichever separator they turn out to have."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from barnraise.data.files import File
from barnraise.data.formats import suffix_of
from barnraise.data.notes import Notes
from barnraise.data.refusals import RowError, refuse
from barnraise.data.tables.grids import SAMPLE_ROWS, Grid, Header, find_header, named_rows, trimmed
from barnraise.data.tables.rows import MAX_ROW_CHARACTERS, Rows, lines_of, table_text

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_DECLARATION = re.compile(r'"?sep=([^\w\n" ])"?[,;\t]*\n', re.IGNORECASE)

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_CHARACTERS))


def read_delimited(file: File, expected: frozenset[str], notes: Notes) -> Rows:
    pieces = table_text(file)
    start = next(pieces, "")
    separators = sorted(_SEPARATORS, key=lambda s: s != "\t" or suffix_of(file.name) == ".csv")
    if declared := _DECLARATION.match(start):
        start, separators = start[declared.end() - 1 :], [declared[1]]
    separator, quotes, _ = _dialect(start, separators, expected)
    notes.say(f"Read as a table with {_SEPARATORS.get(separator, separator)} between its cells.")
    grid = _grid(lines_of(chain([start], pieces)), separator, quotes, file.name)
    return named_rows(grid, file.name, expected, notes)


def first_header(start: str, expected: frozenset[str]) -> Header:
    return _dialect(start, list(_SEPARATORS), expected)[2]


def _dialect(
    start: str, separators: list[str], expected: frozenset[str]
) -> tuple[str, bool, Header]:
    """Return the best reading's separator, whether it uses quoting, and its header.

    The best reading finds the most expected names, and then the most rows that fit the header.
    """
    readings = []
    for separator in separators:
        # Many programs write TSV with no quoting, so a quotation mark may be just that.
        for quotes in (True, False) if separator == "\t" else (True,):
            grid = _grid(lines_of([start]), separator, quotes, "")
            sample = list(islice(grid, SAMPLE_ROWS))
            header = find_header(sample, expected)
            rows = [cells for line, cells in sample if line >= header.line]
            fit = sum(isinstance(c, list) and 1 < len(c) <= len(header.cells) for c in rows)
            sound = sum(isinstance(c, list) and len(c) <= len(header.cells) for c in rows)
            count = len(sample) or 1  # With any title, or the true header could pass for one.
            score = (header.known, -header.line * bool(header.known), fit / count, sound / count)
            readings.append((score, (separator, quotes, header)))
    return max(readings, key=lambda reading: reading[0])[1]


def _grid(lines: Iterable[str], separator: str, quotes: bool, name: str) -> Grid:
    first, length = 1, 0

    def measured() -> Iterator[str]:
        nonlocal length
        for line in lines:
            length += len(line)
            if length > MAX_ROW_CHARACTERS:
                refuse(
                    f"{name}, line {first:,}, starts a row of over {MAX_ROW_CHARACTERS:,} "
                    "characters. Look for a quotation mark that is not closed."
                )
            yield line

    reader = csv.reader(
        measured(),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    while True:
        first, length = reader.line_num + 1, 0
        try:
            if cells := trimmed(next(reader)):
                yield first, cells
        except StopIteration:
            return
        except csv.Error:
            last = reader.line_num
            lost = f" Lines {first:,} to {last:,} are left out." if last > first else ""
            yield first, RowError(f"A quotation mark in it is not closed, or not doubled.{lost}")
