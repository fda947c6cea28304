"""This module writes out the options of a multiple choice below their question."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from barnraise.data.refusals import RowError, quoted
from barnraise.data.tables.meanings import is_filled, word_of
from barnraise.data.tables.rows import Row, UnclearRowError
from barnraise.data.tables.values import nested_value, text_of

_LISTS = ("choices", "options", "answer_choices", "answer_options", "alternatives", "candidates")
_OPTION = re.compile(
    r"\(?([a-j])[).]?|(?:option|choice|opt?|alternative|answer|ans|ending)_?([a-j]|\d)"
)
_WHAT = "One of its options"


@dataclass(frozen=True)
class Choices:
    columns: dict[str, str]
    """The key of each option's column maps to its letter or number.

    If one column lists all the options, its key alone is here, and maps to an empty string.
    """

    @classmethod
    def among(cls, keys: Iterable[str]) -> "Choices | None":
        keys = list(keys)
        matches = (match for key in keys if (match := _OPTION.fullmatch(key)))
        marks = dict(sorted(((m[0], (m[1] or m[2]).upper()) for m in matches), key=lambda m: m[1]))
        if {"A", "B"} <= set(marks.values()) or {"1", "2"} <= set(marks.values()):
            return cls(marks)
        return next((cls({key: ""}) for key in _LISTS if key in keys), None)

    def text(self, row: Row, answer: Any) -> str:
        """Return a line for each option. `answer` is None if the owner's template has made it."""
        options = self._options(row)
        word = word_of(answer).upper()
        if word in tuple(ascii_uppercase) and all(mark.isdigit() for mark, _ in options):
            first = min(int(mark or 1) for mark in self.columns.values())
            options = [(_letter(int(mark) - first), text) for mark, text in options]
        # JSON tells a number from a text, so there a number is a place, whatever the options say.
        named = [text for pair in options for text in pair[: 1 if isinstance(answer, int) else 2]]
        if options and word in map(str, range(len(options) + 1)) and word not in named:
            raise UnclearRowError(
                f"options with an answer such as {quoted(answer)}",
                "which could count from 0 or from 1",
                '{{ "ABCD"[answer|int] }}',
            )
        return "\n".join(f"{mark}. {text}" if mark else text for mark, text in options)

    def _options(self, row: Row) -> list[tuple[str, str]]:
        if all(self.columns.values()):
            pairs = [(mark, row.get(key)) for key, mark in self.columns.items()]
        else:
            pairs = _listed(nested_value(row.get(next(iter(self.columns)))))
        return [(text_of(mark, _WHAT), text_of(t, _WHAT)) for mark, t in pairs if is_filled(t)]


def _listed(value: Any) -> list[tuple[Any, Any]]:
    """Return the mark and the text of each option in a cell.

    The cell may hold a list of texts or of objects, two lists side by side, or texts by letter.
    """
    if isinstance(value, dict):
        texts, marks = value.get("text"), value.get("label")
        if not isinstance(texts, list):
            return list(value.items())
        if isinstance(marks, list) and len(marks) == len(texts):
            return list(zip(marks, texts, strict=True))
        value = texts
    if not isinstance(value, list):
        return [("", value)]
    if _is_lettered(value):
        return [("", text) for text in value]
    return [_item(place, item) for place, item in enumerate(value)]


def _is_lettered(texts: list[Any]) -> bool:
    """Return whether all the texts start with their own letters, as in `A) oak`.

    One match among several is not enough, since that text may be `A. thaliana`.
    """
    marks = zip(ascii_uppercase, texts, strict=False)
    return all(re.match(rf"\(?{mark}[.):]", str(text), re.IGNORECASE) for mark, text in marks)


def _item(place: int, item: Any) -> tuple[Any, Any]:
    if not isinstance(item, dict):
        return _letter(place), item
    text = next((item[key] for key in ("text", "value", "content") if key in item), item)
    return item.get("label") or item.get("key") or _letter(place), text


def _letter(place: int) -> str:
    if not 0 <= place < len(ascii_uppercase):
        raise RowError(f"It has over {len(ascii_uppercase)} options.")
    return ascii_uppercase[place]
