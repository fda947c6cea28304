"""Finding a column that a table's usual shape would drop, though it may change what is learnt."""

from collections.abc import Sequence
from typing import Any

from barnraise.data.tables import meanings
from barnraise.data.tables.choices import Choices
from barnraise.data.tables.meanings import is_filled, is_metadata, strings_in
from barnraise.data.tables.rows import TEXTS, Row, key_of
from barnraise.data.tables.values import list_of

_SHORT_TEXT_CHARACTERS = 300

Doubt = tuple[str, str]
"""A column's key, and what it may hold."""


def values_of(key: str, sample: Sequence[Row]) -> list[Any]:
    return [row[key] for row in sample if is_filled(row.get(key))]


def is_plain_text(values: Sequence[Any]) -> bool:
    """Whether they are texts or lists of texts, none of which is an object, or tries to be."""
    items = [item for value in values for item in list_of(value) or [value]]
    return bool(items) and all(
        isinstance(item, str) and not item.lstrip().startswith(("{", "[{")) for item in items
    )


def beside_chats(unused: Sequence[str], used: set[str], sample: Sequence[Row]) -> Doubt | None:
    cells = (row.get(key) for row in sample for key in used)
    named = {key_of(str(cell)) for cell in cells if isinstance(cell, str | int)}
    for key in unused:
        values = values_of(key, sample)
        if not values or is_metadata(key, values) or _judges(key):
            continue
        if key in named:
            return key, "an option that an answer names"
        is_part = meanings.PART.fullmatch(key) or meanings.is_prose(values)
        if (is_part or meanings.are_phrases(values)) and not is_repeated(key, used, sample):
            return key, "a part of the prompt or of the answer"
    return None


def beside_texts(unused: Sequence[str], text: str, sample: Sequence[Row]) -> Doubt | None:
    columns = {key: values for key in unused if (values := values_of(key, sample))}
    columns = {
        k: v
        for k, v in columns.items()
        if not meanings.is_numbering(k, v) or meanings.CLASS.fullmatch(k)
    }
    if choices := Choices.among(columns):
        return next(iter(choices.columns)), "the options of a question"
    is_short = meanings.mean_length(values_of(text, sample)) < _SHORT_TEXT_CHARACTERS
    for key, values in columns.items():
        if meanings.ASKING.fullmatch(key) or meanings.are_questions(values):
            return key, "the questions that those texts answer"
        if meanings.MEDIA.fullmatch(key):
            return key, "what those texts describe"
        is_alone = len(columns) == 1
        # Short texts with nothing but their category are how a classifier's data looks.
        is_class = meanings.GROUPING.fullmatch(key) and is_alone and is_short
        if is_class or meanings.CLASS.fullmatch(key) or _judges(key):
            return key, "the labels or the ratings of those texts"
        if is_metadata(key, values) or all(isinstance(value, dict) for value in values):
            continue
        has_words = any(character.isalpha() for value in values for character in str(value))
        could_answer = text not in (*TEXTS, "prompt")
        is_part = meanings.PART.fullmatch(key) or meanings.is_prose(values)
        if is_alone or is_part or (has_words and could_answer):
            return key, "a prompt, an answer or a label"
    return None


def is_repeated(key: str, used: set[str], sample: Sequence[Row]) -> bool:
    rows = [row for row in sample if is_filled(row.get(key))]
    return 2 * sum(_repeats(row, key, used) for row in rows) > len(rows)


def _judges(key: str) -> bool:
    kinds = (meanings.GOOD, meanings.BAD, meanings.RATING, meanings.MEDIA)
    return any(names.fullmatch(key) for names in kinds)


def _repeats(row: Row, key: str, used: set[str]) -> bool:
    """Whether it is a piece of the record, or the whole record in another form."""
    record = sorted(strings_in([row.get(each) for each in used]), key=len)
    own = list(strings_in(row[key]))
    longest, whole = max(own, key=len, default=""), "\n".join(own)
    return any(longest in text for text in record) or all(text in whole for text in record[-2:])
