"""This module packs records' tokens into rows of one length, on disk."""

from array import array
from bisect import bisect_left, insort
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike, NDArray

from barnraise.data.provenance import part_number
from barnraise.data.records import Placed
from barnraise.data.shards import FIRST, MUTED, Rows

Tokens = NDArray[np.uint32]

_TOKENS_IN_HAND = 2**18
_ENTRY_VALUES_IN_HAND = 2**15


class Spool:
    """A spool keeps rows on disk as they are made, in order, with an index of what they hold."""

    def __init__(self, path: Path, width: int, dtype: DTypeLike) -> None:
        self.path, self.index = path, path.with_suffix(".index")
        self.width, self.dtype = width, np.dtype(dtype)
        self.rows = self.source = 0
        self._entries = array("q")
        self.path.touch()
        self.index.touch()

    def add(self, rows: Rows) -> None:
        with self.path.open("ab") as file:
            rows.astype(self.dtype, order="C").tofile(file)
        self.rows += len(rows)

    def note(
        self, first_row: int, end_row: int, part: str, first_line: int, last_line: int
    ) -> None:
        self._entries.extend(
            (first_row, end_row, self.source, part_number(part), first_line, last_line)
        )
        if len(self._entries) >= _ENTRY_VALUES_IN_HAND:
            self.flush()

    def flush(self) -> None:
        with self.index.open("ab") as file:
            np.array(self._entries, "<i8").tofile(file)
        del self._entries[:]


class Stream:
    """A stream writes text that runs on from row to row.

    Each row begins with the last token of the row before. A model that expects a `lead` token at
    the start of all that it reads gets that token there instead.
    """

    def __init__(self, spool: Spool, lead: int | None) -> None:
        self._spool, self._lead, self._context = spool, lead, spool.width - 1
        self._pieces = [np.array([] if lead is None else [lead], np.uint32)]
        self._length = len(self._pieces[0])
        self._places: list[tuple[int, int, Placed, NDArray[np.int64] | None]] = []

    def add(self, tokens: Tokens, record: Placed, lines: NDArray[np.int64] | None = None) -> None:
        """Add a record's tokens.

        `lines` gives each token's line, if they are not all on the record's line.
        """
        self._places.append((self._length, self._length + len(tokens), record, lines))
        self._pieces.append(tokens)
        self._length += len(tokens)
        if self._length >= _TOKENS_IN_HAND:
            self._write()

    def close(self) -> None:
        if self._length > 1 and (padding := -(self._length - 1) % self._context):
            self._pieces.append(np.full(padding, MUTED, np.uint32))
        self._write()

    def _write(self) -> None:
        stream, context = np.concatenate(self._pieces), self._context
        if (count := (len(stream) - 1) // context) < 1:
            return
        for place in self._places:
            self._note(count, *place)
        rows = np.lib.stride_tricks.sliding_window_view(stream, context + 1)[::context].copy()
        if self._lead is not None:
            rows[:, 0] = self._lead
        self._spool.add(rows)
        used = count * context
        self._pieces, self._length = [stream[used:]], len(stream) - used
        self._places = [(a - used, b - used, *rest) for a, b, *rest in self._places if b > used]  # type: ignore[misc]

    def _note(
        self, count: int, start: int, end: int, record: Placed, lines: NDArray[np.int64] | None
    ) -> None:
        """Note in the index which of the next `count` rows to be written hold the record."""
        spool, context = self._spool, self._context
        rows = range(max((start - 1) // context, 0), min((end - 1) // context + 1, count))
        if lines is None:
            spool.note(
                spool.rows + rows.start,
                spool.rows + rows.stop,
                record.part,
                record.line,
                record.line,
            )
            return
        for row in rows if start < end else ():
            first, last = max(row * context, start), min((row + 1) * context, end - 1)
            number = spool.rows + row
            spool.note(number, number + 1, record.part, lines[first - start], lines[last - start])


def cut_to(width: int, exchange: Tokens) -> Tokens:
    """Cut a question and its answer so that they fit in one row.

    The answer loses its end before the question loses anything. A question that fills the row by
    itself loses its middle, and leaves a quarter of the row for the answer.
    """
    if (asked := int(np.argmax(exchange < MUTED))) < width:
        return exchange[:width]
    room = width - min(len(exchange) - asked, max(width // 4, 1))
    return np.concatenate([exchange[: room - room // 2], exchange[asked - room // 2 :]])[:width]


class Packer:
    """A packer puts several chats in a row, each of them whole.

    No chat may be longer than a row.
    """

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._pieces: list[tuple[Tokens, Placed]] = []
        self._length = 0

    def add(self, tokens: Tokens, record: Placed) -> None:
        self._pieces.append((tokens, Placed(record.part, record.line)))
        self._length += len(tokens)
        if self._length >= _TOKENS_IN_HAND:
            self.close()

    def close(self) -> None:
        """Write the waiting chats, longest first, each into the row where it leaves least room."""
        spool, width = self._spool, self._spool.width
        rows: list[Tokens] = []
        rooms: list[tuple[int, int]] = []
        for piece, place in sorted(self._pieces, key=lambda entry: -len(entry[0])):
            if (fitting := bisect_left(rooms, (len(piece), 0))) < len(rooms):
                room, number = rooms.pop(fitting)
            else:
                room, number = width, len(rows)
                rows.append(np.full(width, MUTED, np.uint32))
            rows[number][width - room :][: len(piece)] = piece
            rows[number][width - room] |= FIRST | MUTED
            insort(rooms, (room - len(piece), number))
            row = spool.rows + number
            spool.note(row, row + 1, place.part, place.line, place.line)
        if rows:
            spool.add(np.stack(rows))
        self._pieces, self._length = [], 0
