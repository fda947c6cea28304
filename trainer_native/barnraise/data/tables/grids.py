"""This module finds the header of a CSV file or a sheet, and names the cells below it."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from barnraise.data.notes import MAX_COLUMNS, Notes
from barnraise.data.refusals import RowError, refuse
from barnraise.data.tables.rows import Rows, key_of

SAMPLE_ROWS = 50
_MAX_TITLE_ROWS = 20
_MAX_WIDE_TITLE_ROWS = 4

Grid = Iterator[tuple[int, list[str] | RowError]]
"""A grid yields the rows that are not empty, without the empty cells at their ends."""
Sample = list[tuple[int, list[str] | RowError]]


class Header(NamedTuple):
    line: int
    cells: list[str]
    known: int
    """This many of the header's names were expected."""


def trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def find_header(sample: Sample, expected: frozenset[str]) -> Header:
    rows = [
        Header(line, cells, len({key_of(cell) for cell in cells} & expected))
        for line, cells in sample
        if isinstance(cells, list)
    ]
    if not rows:
        return Header(0, [], 0)
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    wide: list[Header] = []
    next_line = 1
    for row in rows[:_MAX_TITLE_ROWS]:
        is_wide = len(row.cells) >= width
        # One such word could be a value, unless a gap sets it apart from what is above.
        is_apart = not wide or width == 1 or row.line > next_line
        is_alone = (
            len(row.cells) == 1
            and not wide
            and not any(other.known for other in rows if other is not row)
        )
        if row.known >= 2 or (row.known and ((is_wide and is_apart) or is_alone)):
            return row
        wide += [row] * is_wide
        if len(wide) > _MAX_WIDE_TITLE_ROWS:
            break
        next_line = row.line + 1 + sum(cell.count("\n") for cell in row.cells)
    return (wide or rows)[0]


def named_rows(grid: Grid, name: str, expected: frozenset[str], notes: Notes) -> Rows:
    sample = list(islice(grid, SAMPLE_ROWS))
    header = find_header(sample, expected)
    if len(header.cells) > MAX_COLUMNS:
        refuse(f"{name} has over {MAX_COLUMNS:,} columns. Keep only those that are needed.")
    if sample and header.line > sample[0][0]:
        notes.say(f"The header is on line {header.line}. What is above it is taken as a title.")
    names = names_of(header.cells)
    for line, cells in chain(sample, grid):
        if line <= header.line:
            continue
        if isinstance(cells, RowError):
            yield line, cells
        elif cells == header.cells:
            yield line, RowError("It repeats the header.")
        elif line == header.line + 1 and _shared_names(cells, header, expected) >= 2:
            refuse(f"{name} has a header of two rows. Give each column one name, in one row.")
        elif len(cells) > len(names):
            cause = f"It has {len(cells):,} cells, and the header has {len(names):,}."
            yield line, RowError(f"{cause} Name each column, and quote text with separators in it.")
        else:
            yield line, dict(zip(names, chain(cells, [""] * len(names)), strict=False))


def _shared_names(cells: list[str], header: Header, expected: frozenset[str]) -> int:
    """Count the expected names that a row repeats from the header above it.

    A name that is merged over two rows stands in both.
    """
    pairs = zip(cells, header.cells, strict=False)
    return sum(cell == name and key_of(name) in expected for cell, name in pairs)


def names_of(cells: list[str]) -> list[str]:
    names, counts = [], Counter[str]()
    for number, cell in enumerate(cells, 1):
        name = " ".join(cell.split()) or f"column {number}"
        counts[key_of(name)] += 1
        names.append(name if (count := counts[key_of(name)]) == 1 else f"{name} ({count})")
    return names
