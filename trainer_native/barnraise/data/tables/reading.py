"""From a table in any format to its records, and the rows that are skipped."""

from collections.abc import Iterator
from itertools import chain

from barnraise.data.files import File
from barnraise.data.formats import Format
from barnraise.data.notes import MAX_COLUMNS, Notes
from barnraise.data.records import Record
from barnraise.data.refusals import RowError, refuse
from barnraise.data.tables.delimited import first_header, read_delimited
from barnraise.data.tables.jsons import read_json
from barnraise.data.tables.parquet import read_parquet
from barnraise.data.tables.recognising import Recogniser
from barnraise.data.tables.rows import MAX_ROW_CHARACTERS, USUAL, Row, Rows, expected_keys
from barnraise.data.tables.shapes import Shape, keyed
from barnraise.data.text import decode
from barnraise.protocol.limits import MAX_FILE_NAME_LENGTH
from barnraise.protocol.sources import Layout, Skipped

_SAMPLE_ROWS = 200
# After this many bad rows, a file need not be read to its end to be refused.
_PATIENCE_ROWS = 10_000


def has_usual_header(file: File) -> bool:
    """For a file whose name does not say what it is, as at the end of a web address."""
    header = first_header(next(decode(file.open, file.name), "")[:10_000], USUAL)
    return header.line == 1 and header.known >= 2 and all(len(c) < 40 for c in header.cells)


def read_table(
    file: File, kind: Format, layout: Layout, notes: Notes
) -> Iterator[Record | Skipped]:
    rows = _rows(file, kind, layout, notes)
    sample = _sample(rows)
    shape = _shape(file, sample, layout, notes)
    good, bad, first = 0, 0, ""
    for line, row in chain(sample, rows):
        try:
            if isinstance(row, RowError):
                raise row
            yield from shape.records(file.part, line, keyed(row))
            good += 1
        except RowError as error:
            bad, first = bad + 1, first or f"Line {line:,}: {error}"
            yield Skipped(part=file.part, line=line, reason=str(error))
            if bad >= _PATIENCE_ROWS + 10 * good:
                break
    if bad > good:
        refuse(f"{file.name} is mostly bad rows: {bad:,} of the {good + bad:,} read. {first}")


def _rows(file: File, kind: Format, layout: Layout, notes: Notes) -> Rows:
    if kind is Format.PARQUET:
        return read_parquet(file, notes)
    if kind is Format.XLSX:
        from barnraise.data.tables.workbooks import read_workbook  # Slow to import.

        return read_workbook(file, layout.sheet, expected_keys(layout), notes)
    if kind is Format.JSON:
        return read_json(file, notes)
    return read_delimited(file, expected_keys(layout), notes)


def _sample(rows: Rows) -> list[tuple[int, Row | RowError]]:
    sample, length = [], 0
    for line, row in rows:
        try:
            length += len(repr(row))
        except RecursionError:
            row = RowError("It is nested too deeply.")
        sample.append((line, row))
        if len(sample) == _SAMPLE_ROWS or length > MAX_ROW_CHARACTERS:
            break
    return sample


def _shape(
    file: File, sample: list[tuple[int, Row | RowError]], layout: Layout, notes: Notes
) -> Shape:
    if not sample:
        refuse(f"{file.name} has no records: it is empty, or has only a header.")
    sound = [row for _, row in sample if isinstance(row, dict) and row]
    if not sound:
        line, error = sample[0]
        refuse(f"{file.name} has no row that can be read. Line {line:,}: {error or 'It is empty.'}")
    columns = list(dict.fromkeys(_shown(name) for row in sound for name in row))
    if len(columns) > MAX_COLUMNS:
        refuse(f"{file.name} has over {MAX_COLUMNS:,} columns. Give a list with a row a record.")
    shape, sentence = Recogniser(file.name, columns, list(map(keyed, sound))).shape(layout)
    notes.add_columns(columns)
    notes.say(sentence)
    return shape


def _shown(name: str) -> str:
    return name[:MAX_FILE_NAME_LENGTH].encode(errors="replace").decode().replace("\0", "?")
