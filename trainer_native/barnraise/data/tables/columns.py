"""This module describes a table's columns as its first rows show them.

Where a column holds objects, their fields are described too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from barnraise.data.notes import MAX_COLUMNS
from barnraise.data.refusals import UnclearLayoutError, listed
from barnraise.data.tables.meanings import is_filled, word_of
from barnraise.data.tables.rows import Row, key_of
from barnraise.data.tables.values import nested_value

_MAX_DEPTH = 4
_MAX_MARKS = 5
_MAX_MARK_CHARACTERS = 30
_REMEDY = (
    "Choose the text, the prompt with the answer, or the messages, or write a template: on the "
    "file's page, in a recipe, or with --text, --prompt and --answer, or --messages."
)


class Head:
    """A head holds the rows that decide how a table is read."""

    def __init__(self, name: str, columns: list[str], rows: list[Row]) -> None:
        self.name, self.columns, self.rows = name, columns, rows
        self.names = {key_of(column): column for column in reversed(columns)}

    def values(self, key: str) -> list[Any]:
        return [row[key] for row in self.rows if is_filled(row.get(key))]

    def cells(self, key: str) -> "Cells":
        return Cells(self.names[key], (key,), [row.get(key) for row in self.rows])

    def unclear(self, problem: str) -> UnclearLayoutError:
        reason = f"{self.name} {problem}. Its columns are {listed(self.columns)}. {_REMEDY}"
        return UnclearLayoutError(reason, self.columns)


@dataclass(frozen=True)
class Cells:
    """These are the cells of a column, or of a field within one, such as `metadata.score`."""

    name: str
    path: tuple[str, ...]
    by_row: list[Any]

    @property
    def key(self) -> str:
        return self.path[-1]

    @property
    def is_field(self) -> bool:
        return len(self.path) > 1

    @cached_property
    def values(self) -> list[Any]:
        return list(filter(is_filled, self.by_row))

    @cached_property
    def words(self) -> set[str]:
        """Return the distinct values, as `word_of` spells them.

        An empty cell counts as one, since some people mark only the bad rows.
        """
        return set(map(_word_or_blank, self.by_row))

    @property
    def varies(self) -> bool:
        return len(self.words) > 1

    @property
    def are_marks(self) -> bool:
        """Return whether the cells hold a few short values, as verdicts in any language do."""
        words = self.words - {""}
        is_flat = not any(isinstance(value, list | dict) for value in self.values)
        is_short = all(len(word) <= _MAX_MARK_CHARACTERS for word in words)
        is_each_new = len(words) == len(self.values) > 1 and all(" " in word for word in words)
        return is_flat and is_short and len(words) <= _MAX_MARKS and not is_each_new

    def of(self, row: Row) -> Any:
        return value_at(self.path, row)

    def is_new_in(self, row: Row) -> bool:
        value = self.of(row)
        return value != self.by_row[0] and _word_or_blank(value) not in self.words

    def fields(self) -> Iterator["Cells"]:
        """Yield the cells of each field, or nothing unless every value is an object."""
        objects: list[Any] = [
            nested_value(value) if is_filled(value) else {} for value in self.by_row
        ]
        if len(self.path) == _MAX_DEPTH or not all(isinstance(each, dict) for each in objects):
            return
        names = {key_of(str(name)): name for each in objects for name in each}
        for key, name in list(names.items())[:MAX_COLUMNS]:
            by_row = [each.get(name) for each in objects]
            yield Cells(f"{self.name}.{name}", (*self.path, key), by_row)


def value_at(path: tuple[str, ...], row: Row) -> Any:
    value = row.get(path[0])
    for key in path[1:]:
        if not isinstance(value := nested_value(value), dict):
            return None
        value = next((item for name, item in value.items() if key_of(str(name)) == key), None)
    return value


def _word_or_blank(value: Any) -> str:
    return word_of(value) if is_filled(value) else ""
