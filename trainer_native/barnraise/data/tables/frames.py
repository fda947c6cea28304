"""This module reads the tables that pandas writes as one JSON object, and not as a list of rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from barnraise.data.notes import MAX_COLUMNS
from barnraise.data.refusals import RowError, refuse
from barnraise.data.tables.grids import names_of
from barnraise.data.tables.rows import USUAL, Row, Rows, key_of

MAX_HELD_CHARACTERS = 100_000_000
"""A table that is written column after column may take this many characters in memory.

It must be held whole, because it has no whole row until its end.
"""
_CELL_CHARACTERS = 60  # What holding a value costs, beside its text.

Orient = Literal["columns", "index", "split"]
Events = Iterator[tuple[int, int, str, Any]]
"""Each item is a line, a depth, and then one of ijson's events with its value."""


@dataclass
class _Outline:
    """An outline describes the top two levels of a JSON object."""

    outer: list[str] = field(default_factory=list)
    inner: dict[str, None] = field(default_factory=dict)
    sizes: list[int] = field(default_factory=list)
    kinds: set[str] = field(default_factory=set)
    inner_kinds: set[str] = field(default_factory=set)

    def add(self, depth: int, event: str, value: Any) -> None:
        if depth == 1 and event == "map_key":
            self.outer.append(value)
            self.sizes.append(0)
        elif depth == 1:
            self.kinds.add(event)
        elif event != "map_key":
            self.sizes[-1] += 1
            self.inner_kinds.add(event)
        elif len(self.inner) <= MAX_COLUMNS:
            self.inner[value] = None

    @property
    def may_be_a_frame(self) -> bool:
        if self.kinds == {"start_array"}:
            return "start_map" not in self.inner_kinds  # Objects in an array are rows.
        return self.kinds <= {"start_map"}


def orient_of(events: Events) -> Orient | None:
    """Return the orient in which pandas wrote a JSON object, or None if it is no such table.

    Reading stops at the first value that no such table has.
    """
    outline = _Outline()
    if next(events, (0, 0, "", None))[2] != "start_map":
        return None
    for _, depth, event, value in events:
        if (depth == 0 and event != "end_map") or not outline.may_be_a_frame:
            return None
        if len(outline.outer) > MAX_COLUMNS:
            break
        if depth <= 2 and not event.startswith("end_"):
            outline.add(depth, event, value)
    names = outline.outer
    if outline.kinds != {"start_array"}:
        return _of_objects(names, list(outline.inner))
    if {"columns", "data"} <= set(names):
        return "split"
    is_table = len(names) > 1 or (key_of(names[0]) in USUAL and outline.inner_kinds == {"string"})
    return "columns" if is_table and len(set(outline.sizes)) == 1 else None


def _of_objects(outer: list[str], inner: list[str]) -> Orient | None:
    if not inner or not {"role", "from"}.isdisjoint(inner):
        return None  # It is one record, of messages.
    for is_row_name in (str.isdigit, lambda name: key_of(name) not in USUAL):
        if (by_row := all(map(is_row_name, outer))) != all(map(is_row_name, inner)):
            return "index" if by_row else "columns"
    return "index" if len(outer) > len(inner) else "columns"


def spend_on(events: Events, name: str) -> Events:
    """Yield the same events, and refuse the file once they are more than can be held."""
    held = 0
    for each in events:
        held += len(each[3]) + _CELL_CHARACTERS if isinstance(each[3], str) else _CELL_CHARACTERS
        if held > MAX_HELD_CHARACTERS:
            refuse(
                f"{name} is written column after column, and is too large to be read so. "
                'Write it with to_json(orient="records", lines=True).'
            )
        yield each


def from_columns(table: dict[str, Any]) -> Rows:
    """Yield the rows of a table that is given by column. A row's number stands for its line."""
    columns = {
        name: cells if isinstance(cells, dict) else dict(enumerate(cells))
        for name, cells in table.items()
    }
    places = dict.fromkeys(place for cells in columns.values() for place in cells)
    for number, place in enumerate(places, 1):
        yield number, {name: cells[place] for name, cells in columns.items() if place in cells}


def from_lists(header: Iterable[Any], rows: Iterable[Any]) -> Rows:
    names = names_of([str(name) for name in header])
    for number, cells in enumerate(rows, 1):
        row: Row | RowError = RowError(f"It is not a list of {len(names):,} values.")
        if isinstance(cells, list) and len(cells) == len(names):
            row = dict(zip(names, cells, strict=True))
        yield number, cells if isinstance(cells, RowError) else row
