"""This module chooses a sheet of an Excel workbook, and reads the rows that the sheet shows."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

from openpyxl.utils.cell import range_boundaries

from barnraise.data.archives import checked_zip
from barnraise.data.files import File
from barnraise.data.notes import Notes
from barnraise.data.refusals import GuardError, UnclearLayoutError, listed, quoted, refuse
from barnraise.data.tables.cells import Struck, open_book, shown_rows
from barnraise.data.tables.grids import SAMPLE_ROWS, Grid, find_header, named_rows, trimmed
from barnraise.data.tables.rows import Rows, key_of
from barnraise.data.tables.sifting import LeftOutError
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.wording import short_bytes

# All but the sheets' cells is held in memory, and that includes most of the text.
MAX_HELD_BYTES = 200 * 10**6
MAX_MERGED_RANGES = 500_000
_MAX_ROWS = 1_048_576
_BLOCK_BYTES, _TAG_BYTES = 1024 * 1024, 200
_MERGED = re.compile(
    rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})["']"""
)

_Merged = dict[int, list[tuple[int, int]]]
"""Merged ranges are listed by their first row, each as its first column and its last row."""


def read_workbook(file: File, sheet: str | None, expected: frozenset[str], notes: Notes) -> Rows:
    with file.seekable() as stream, _understood(file.name):
        members = checked_zip(file, stream).infolist()
        if sum(m.file_size for m in members if "worksheets/" not in m.filename) > MAX_HELD_BYTES:
            reason = (
                f"{file.name} holds over {short_bytes(MAX_HELD_BYTES)} of text. Save it as CSV."
            )
            raise GuardError(reason, Code.TOO_LARGE)
        with warnings.catch_warnings(action="ignore"):
            book = open_book(stream)
        with closing(book):
            sheets = {each.title: each for each in book.worksheets}
            title = _named(sheets, sheet, file) if sheet else _likeliest(sheets, expected, file)
            notes.say(f"Read as an Excel workbook, from the sheet {quoted(title)}.")
            if others := [other for other in sheets if other != title]:
                notes.say(f"Its other sheets are not read, unless one is chosen: {listed(others)}.")
            grid = _grid(sheets[title], file, _merged(sheets[title], file))
            yield from named_rows(grid, file.name, expected, notes)


@contextmanager
def _understood(name: str) -> Iterator[None]:
    try:
        yield
    except (RefusedError, MemoryError):
        raise
    except Exception:  # openpyxl raises errors of every kind.
        refuse(f"{name} is damaged, or is not an Excel workbook. Save it again as xlsx or CSV.")


def _named(sheets: dict[str, Any], wanted: str, file: File) -> str:
    titles = [title for title in sheets if key_of(title) == key_of(wanted)]
    if not titles:
        refuse(f"{file.name} has no sheet {quoted(wanted)}. Choose one of {listed(sheets)}.")
    return wanted if wanted in titles else titles[0]


def _likeliest(sheets: dict[str, Any], expected: frozenset[str], file: File) -> str:
    """Return the title of the sheet that most likely holds the data.

    That is the first sheet with the usual names in its header, or else the one with the most text.
    If another could be read as well, the owner is asked.
    """
    promises, names = dict[str, tuple[bool, int, int]](), dict[str, set[str]]()
    for title, sheet in sheets.items():
        sample = list(islice(_grid(sheet, file, {}), SAMPLE_ROWS))
        header = find_header(sample, expected)
        known = min(header.known, 2) if len(sample) > 1 else 0
        visible = sheet.sheet_state == "visible" and len(sample) > 1
        promises[title] = visible, known, 0 if known else len(str(sample))
        names[title] = set(map(key_of, header.cells))
    best = max(sheets, key=promises.__getitem__)
    alike = [
        title
        for title, (visible, known, _) in promises.items()
        if visible and (names[title] == names[best] or 0 < known == promises[best][1])
    ]
    if len(alike) > 1:
        raise UnclearLayoutError(
            f"{file.name} has like tables in the sheets {listed(alike)}, and only one sheet is "
            "read. Copy their rows into one, or choose a sheet: on the file's page, with `sheet` "
            "in a recipe, or with --sheet.",
            question="sheet",
        )
    return best


def _merged(sheet: Any, file: File) -> _Merged:
    """Return a sheet's merged ranges, by searching its XML.

    The ranges come after all the cells, and openpyxl gives them only if it holds the whole sheet.
    """
    ranges, rest = set[bytes](), b""
    with sheet._get_source() as source:
        while block := source.read(_BLOCK_BYTES):
            ranges.update(_MERGED.findall(rest := rest[-_TAG_BYTES:] + block))
            if len(ranges) > MAX_MERGED_RANGES:
                refuse(f"{file.name} has over {MAX_MERGED_RANGES:,} merged ranges. Split it.")
    merged: _Merged = {}
    for each in sorted(ranges):
        left, top, _, bottom = (edge or 1 for edge in range_boundaries(each.decode()))
        merged.setdefault(top, []).append((left, bottom))
    return merged


def _grid(sheet: Any, file: File, merged: _Merged) -> Grid:
    """Yield a sheet's rows, with a merged cell's text in the first column of each of its rows.

    The text is not repeated across columns, or a title over the table would pass for a header.
    """
    spread: dict[int, tuple[str, int]] = {}  # By column, a text and the last row that it covers.
    is_first = True
    for count, (number, row, is_hidden) in enumerate(shown_rows(sheet), 1):
        if max(number, count) > _MAX_ROWS:
            refuse(f"{file.name} has more rows than Excel allows. Save it as CSV.")
        file.allowance.spend(len(row) + len(spread))
        cells = trimmed(row)
        spread = {column: each for column, each in spread.items() if each[1] >= number}
        for column, (text, _) in spread.items() if cells else ():
            cells += [""] * (column - len(cells))
            cells[column - 1] = text
        for left, bottom in merged.get(number, ()):
            if bottom > number and left <= len(cells) and cells[left - 1]:
                spread[left] = cells[left - 1], bottom
        if not cells:
            continue
        file.allowance.spend(sum(map(len, cells)))  # Every cell can share one long string.
        if is_first:  # A header names its columns however it looks.
            yield number, cells
        elif is_hidden:
            yield number, LeftOutError("It is hidden in its sheet. Show it to have it learnt.")
        elif struck := next((cell for cell in cells if isinstance(cell, Struck)), None):
            yield number, LeftOutError(f"All or a part of its cell {quoted(struck)} is struck out.")
        else:
            yield number, cells
        is_first = False
