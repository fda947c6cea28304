"""This module judges the columns that a table's shape does not use.

Such columns may change what is learnt. A name that is known tells what a column holds. Under any
other name, values that differ between rows may matter, unless they are plainly metadata.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from barnraise.data.records import strings_in
from barnraise.data.refusals import listed, quoted
from barnraise.data.tables import meanings
from barnraise.data.tables.choices import Choices
from barnraise.data.tables.columns import Cells, Head
from barnraise.data.tables.meanings import is_filled, is_metadata, word_of
from barnraise.data.tables.recognising import Recognised
from barnraise.data.tables.rows import TEXTS, Row, key_of
from barnraise.data.tables.shapes import Requests, Texts
from barnraise.data.tables.sifting import Check, Condition, Sieve
from barnraise.protocol.sources import Layout

_SHORT_TEXT_CHARACTERS = 300

Doubt = tuple[Cells, str]
"""A doubt is a column, with a phrase that says what it may hold."""


@dataclass(frozen=True)
class Judgement:
    checks: list[Check]
    watches: list[Callable[[Row], bool]]
    """Each watch tells whether a later row differs enough for the table to be judged anew."""
    sentences: list[str]


class Leftovers:
    def __init__(self, head: Head, recognised: Recognised, layout: Layout) -> None:
        self._head, self._recognised, self._layout = head, recognised, layout
        self._shape, self._used = recognised.shape, recognised.used
        self._condition = Condition(layout.keep) if layout.keep not in (None, "all") else None
        self._unused = [key for key in reversed(head.names) if key not in self._used]
        self._objects: list[Cells] = []
        passed = set() if isinstance(self._shape, Texts) else recognised.of_the_pair
        columns = [head.cells(key) for key in self._unused if key not in passed]
        if isinstance(self._shape, Requests):
            fields = head.cells(self._shape.key).fields()
            columns += [field for field in fields if field.key not in self._shape.fields]
        chosen = self._condition and self._condition.key
        self._columns = [c for c in self._opened(columns) if ".".join(c.path) != chosen]

    def judgement(self) -> Judgement:
        """Judge the unused columns, and raise UnclearLayoutError if the owner has to choose."""
        layout, is_text = self._layout, isinstance(self._shape, Texts)
        if not layout.has_shape:
            self._ask_for_a_layout()
        checks: list[Check] = [self._condition.check] if self._condition else []
        unknown = [cells for cells in self._columns if _is_unknown(cells)]
        if not is_text and layout.keep != "all":
            sieve = Sieve(self._head, is_chosen=bool(self._condition))
            checks += sieve.checks(self._columns)
            for cells in filter(self._may_rate, unknown):
                sieve.ask(cells, cells.values[0])
        watches: list[Callable[[Row], bool]] = []
        if not layout.has_shape or not (is_text or layout.keep):
            # A sorted file has all its good rows first.
            steady = [cells for cells in unknown if not cells.varies]
            watches += [cells.is_new_in for cells in steady if cells.values or cells.is_field]
            watches += [
                partial(_gains_a_verdict, cells, {field.key for field in cells.fields()})
                for cells in self._objects
            ]
        names = listed(map(self._head.names.__getitem__, self._unused))
        return Judgement(checks, watches, [f"Columns that are not learnt: {names}."] * bool(names))

    def _opened(self, columns: Iterable[Cells]) -> Iterator[Cells]:
        """Yield the columns, with each column of objects replaced by its fields.

        A column stays whole if its own name says what it holds.
        """
        for cells in columns:
            if _is_named(cells.key) or not (fields := list(cells.fields())):
                yield cells
            else:
                self._objects.append(cells)
                yield from self._opened(fields)

    def _ask_for_a_layout(self) -> None:
        if isinstance(self._shape, Texts):
            doubt, kept = self._beside_texts(), f"its texts in {self._shape.text.label}"
        else:
            doubt, kept = self._beside_chats(), "its chats"
        if doubt:
            cells, what = doubt
            raise self._head.unclear(
                f"has {quoted(cells.name)} beside {kept}, which may hold {what}"
            )

    def _beside_chats(self) -> Doubt | None:
        better = self._recognised.better
        if better and better not in self._used and not self._is_repeated(self._head.cells(better)):
            return self._head.cells(better), "the answers to learn"
        record = (row.get(key) for row in self._head.rows for key in self._used)
        named = {key_of(str(cell)) for cell in record if isinstance(cell, str | int)}
        for cells in self._columns:
            if not (values := cells.values) or not _is_unknown(cells):
                continue
            if cells.key in named:
                return cells, "an option that an answer names"
            is_open = cells.varies and not cells.are_marks and not meanings.are_numbers(values)
            if (is_open or _is_part(cells)) and not self._is_repeated(cells):
                return cells, "a part of the prompt or of the answer"
        return None

    def _beside_texts(self) -> Doubt | None:
        columns = [
            cells
            for cells in self._columns
            if cells.values
            if not meanings.is_numbering(cells.key, cells.values)
            or meanings.CLASS.fullmatch(cells.key)
        ]
        if choices := Choices.among(cells.key for cells in columns if not cells.is_field):
            return self._head.cells(next(iter(choices.columns))), "the options of a question"
        text = min(self._used)
        is_short = meanings.mean_length(self._head.values(text)) < _SHORT_TEXT_CHARACTERS
        for cells in columns:
            key, values, is_alone = cells.key, cells.values, len(columns) == 1
            if meanings.ASKING.fullmatch(key) or meanings.are_questions(values):
                return cells, "the questions that those texts answer"
            if meanings.MEDIA.fullmatch(key) and not cells.is_field:
                return cells, "what those texts describe"
            # Short texts with nothing but their category are how a classifier's data looks.
            is_class = meanings.GROUPING.fullmatch(key) and is_alone and is_short
            if is_class or meanings.CLASS.fullmatch(key) or meanings.rates(key):
                return cells, "the labels or the ratings of those texts"
            if is_metadata(key, values):
                continue
            could_answer = text not in (*TEXTS, "prompt") and meanings.have_words(values)
            is_paired = (is_alone or could_answer) and not cells.is_field
            is_title = not is_short and meanings.are_titles(values)
            is_open = cells.varies and not is_title and not self._is_repeated(cells)
            if is_paired or is_open or _is_part(cells):
                return cells, "a prompt, an answer or a label"
        return None

    def _may_rate(self, cells: Cells) -> bool:
        could = cells.are_marks or meanings.are_numbers(cells.values)
        return cells.varies and could and not self._is_repeated(cells)

    def _is_repeated(self, cells: Cells) -> bool:
        pairs = [
            (value, [row.get(key) for key in self._used if key != cells.path[0]])
            for value, row in zip(cells.by_row, self._head.rows, strict=True)
            if is_filled(value)
        ]
        if cells.are_marks or meanings.are_numbers(cells.values):
            # Any text may hold a "no" or a 1 by chance.
            return all(_is_a_cell_or_result(value, record) for value, record in pairs)
        return 2 * sum(_repeats(value, record) for value, record in pairs) > len(pairs)


def _is_named(key: str) -> bool:
    is_part = meanings.PART.fullmatch(key) or Choices.among([key])
    return bool(is_part) or meanings.judges(key) or meanings.describes(key)


def _is_unknown(cells: Cells) -> bool:
    return not meanings.judges(cells.key) and not is_metadata(cells.key, cells.values)


def _is_part(cells: Cells) -> bool:
    is_named = meanings.PART.fullmatch(cells.key) and not meanings.are_numbers(cells.values)
    return bool(is_named) or meanings.is_prose(cells.values)


def _gains_a_verdict(cells: Cells, known: set[str], row: Row) -> bool:
    if not isinstance(value := cells.of(row), dict) or known.issuperset(value):
        return False
    return any(key not in known and meanings.rates(key) for key in map(key_of, map(str, value)))


def _is_a_cell_or_result(value: Any, record: list[Any]) -> bool:
    """Return whether a text of the record is the value, or ends in it as a worked solution does."""
    word = word_of(value)
    texts = (word_of(text).rstrip(".$}") for text in strings_in(record))
    return any(text == word or text.endswith((f" {word}", f"{{{word}")) for text in texts)


def _repeats(value: Any, record: list[Any]) -> bool:
    """Return whether the value is a piece of the record, or the whole record in another form."""
    texts = sorted(map(str.strip, strings_in(record)), key=len)
    if not (own := [text.strip() for text in strings_in(value)]):
        return False
    longest, whole = max(own, key=len), "\n".join(own)
    return any(longest in text for text in texts) or all(text in whole for text in texts[-2:])
