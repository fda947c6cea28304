"""This module reads FASTA as a table, with a row for each sequence."""

from barnraise.data.files import File
from barnraise.data.notes import Notes
from barnraise.data.refusals import RowError
from barnraise.data.tables.rows import MAX_ROW_CHARACTERS, TOO_LONG, Row, Rows, lines_of

SEQUENCE = "sequence"


def read_fasta(file: File, notes: Notes) -> Rows:
    notes.say("Read as FASTA, with the columns 'header' and 'sequence'.")
    first, length = 0, 0
    header: str | None = None
    pieces: list[str] = []
    for number, line in enumerate(lines_of(file.text()), 1):
        if (line := line.strip()).startswith(">"):
            if first:
                yield first, _row(header, pieces, length)
            first, header, pieces, length = number, line[1:].strip(), [], 0
        elif line and not line.startswith(";"):  # That starts a comment.
            first, length = first or number, length + len(line)
            if length <= MAX_ROW_CHARACTERS:
                pieces += line.split()
    if first:
        yield first, _row(header, pieces, length)


def _row(header: str | None, pieces: list[str], length: int) -> Row | RowError:
    if header is None:
        return RowError("It comes before the first header, which starts with '>'.")
    if length > MAX_ROW_CHARACTERS:
        return RowError(TOO_LONG)
    return {"header": header, SEQUENCE: "".join(pieces)}
