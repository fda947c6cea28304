"""This module writes rows as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable


def csv_lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode()


def _inert(cell: object) -> object:
    """Put an apostrophe before text that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
