"""Excel workbooks. A cell gives what it shows: its last calculated value, in its format."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape

from barnraise.data.archives import checked_zip
from barnraise.data.files import File
from barnraise.data.notes import Notes
from barnraise.data.refusals import GuardError, listed, quoted, refuse
from barnraise.data.tables.grids import SAMPLE_ROWS, Grid, find_header, named_rows, trimmed
from barnraise.data.tables.number_formats import general, shown
from barnraise.data.tables.rows import Rows, key_of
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
# These two show as each reader's own country writes dates, so no one spelling is the file's.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}

_Merged = dict[int, list[tuple[int, int]]]
"""By first row, each range's first column and its last row."""


def read_workbook(file: File, sheet: str | None, expected: frozenset[str], notes: Notes) -> Rows:
    with file.seekable() as stream, _understood(file.name):
        members = checked_zip(file, stream).infolist()
        if sum(m.file_size for m in members if "worksheets/" not in m.filename) > MAX_HELD_BYTES:
            reason = (
                f"{file.name} holds over {short_bytes(MAX_HELD_BYTES)} of text. Save it as CSV."
            )
            raise GuardError(reason, Code.TOO_LARGE)
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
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
    """The first sheet with the usual names in its header, or else the one with the most text."""

    def promise(title: str) -> tuple[bool, int, int]:
        sample = list(islice(_grid(sheets[title], file, {}), SAMPLE_ROWS))
        known = min(find_header(sample, expected).known, 2) if len(sample) > 1 else 0
        visible = sheets[title].sheet_state == "visible" and len(sample) > 1
        return visible, known, 0 if known else len(str(sample))

    return max(sheets, key=promise)


def _merged(sheet: Any, file: File) -> _Merged:
    """They come after all the cells, and openpyxl gives them only with the sheet held whole."""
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
    """A merged cell's text stands in each of its rows, in its first column.

    It is not repeated across, or a title over the table would pass for a header.
    """
    sheet.reset_dimensions()  # Some programs state too few rows.
    spread: dict[int, tuple[str, int]] = {}  # By column, a text and the last row that it covers.
    for number, row in enumerate(sheet.iter_rows(), 1):
        if number > _MAX_ROWS:
            refuse(f"{file.name} has more rows than Excel allows. Save it as CSV.")
        file.allowance.spend(len(row) + len(spread))
        cells = trimmed(["" if cell.value is None else _text(cell) for cell in row])
        spread = {column: each for column, each in spread.items() if each[1] >= number}
        for column, (text, _) in spread.items() if cells else ():
            cells += [""] * (column - len(cells))
            cells[column - 1] = text
        for left, bottom in merged.get(number, ()):
            if bottom > number and left <= len(cells) and cells[left - 1]:
                spread[left] = cells[left - 1], bottom
        if cells:
            file.allowance.spend(sum(map(len, cells)))  # Every cell can share one long string.
            yield number, cells


def _text(cell: Any) -> str:
    if isinstance(value := cell.value, str):
        return "" if value in ERROR_CODES else unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if (code := cell.number_format) == "General" and isinstance(value, int | float):
        return general(value)
    return shown(value, _LOCAL_DATES.get(code, code))
