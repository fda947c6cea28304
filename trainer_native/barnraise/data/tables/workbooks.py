"""Excel workbooks. A cell gives its value as it was last calculated, without its formatting."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.utils.escape import unescape

from barnraise.data.archives import checked_zip
from barnraise.data.files import File
from barnraise.data.notes import Notes
from barnraise.data.refusals import GuardError, listed, quoted, refuse
from barnraise.data.tables.grids import SAMPLE_ROWS, Grid, find_header, named_rows, trimmed
from barnraise.data.tables.rows import Rows, key_of
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.wording import short_bytes

# All but the sheets' cells is held in memory, and that includes most of the text.
MAX_HELD_BYTES = 200 * 10**6
_MAX_ROWS = 1_048_576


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
            yield from named_rows(_grid(sheets[title], file), file.name, expected, notes)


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
        sample = list(islice(_grid(sheets[title], file), SAMPLE_ROWS))
        known = min(find_header(sample, expected).known, 2) if len(sample) > 1 else 0
        visible = sheets[title].sheet_state == "visible" and len(sample) > 1
        return visible, known, 0 if known else len(str(sample))

    return max(sheets, key=promise)


def _grid(sheet: Any, file: File) -> Grid:
    sheet.reset_dimensions()  # Some programs state too few rows.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > _MAX_ROWS:
            refuse(f"{file.name} has more rows than Excel allows. Save it as CSV.")
        file.allowance.spend(len(values))
        if cells := trimmed(["" if value is None else _text(value) for value in values]):
            file.allowance.spend(sum(map(len, cells)))  # Every cell can share one long string.
            yield number, cells


def _text(value: Any) -> str:
    if isinstance(value, str):
        return "" if value in ERROR_CODES else unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)
