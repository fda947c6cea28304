"""This module picks the rows to learn, where a table marks, rates or illustrates its answers."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from barnraise.data.refusals import RowError, UnclearLayoutError, quoted
from barnraise.data.tables import meanings
from barnraise.data.tables.columns import Cells, Head, value_at
from barnraise.data.tables.meanings import FLAGS, TRUTHS, is_filled, word_of
from barnraise.data.tables.rows import Row, key_of
from barnraise.protocol.sources import CONDITION

_PRAISE = (
    *("good", "correct", "accepted", "approved", "desirable", "helpful", "chosen", "preferred"),
    *("up", "thumbs_up", "thumbsup", "like", "liked", "upvote", "pass", "passed", "👍"),
)
_BLAME = (
    *("bad", "incorrect", "wrong", "rejected", "undesirable", "unhelpful", "not_helpful"),
    *("down", "thumbs_down", "thumbsdown", "dislike", "disliked", "downvote", "fail", "👎"),
    "failed",
)
_VERDICTS = dict.fromkeys(_PRAISE, True) | dict.fromkeys(_BLAME, False)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_HOW = "on the file's page, with `keep` in a recipe, or with --keep"

Check = Callable[[Row], None]
"""A check raises an error for a row that is not to be learnt."""


class LeftOutError(RowError):
    """The row is sound, but is not an example to learn."""


def is_flag(value: Any) -> bool:
    return word_of(value) in FLAGS


def marks_as_bad(key: str, value: Any) -> bool:
    return _words_for(key).get(key_of(word_of(value))) is False


class Condition:
    """A condition is the owner's own choice of rows, such as `rating >= 4`."""

    def __init__(self, keep: str) -> None:
        parts = CONDITION.fullmatch(keep)
        assert parts, "A layout checks it."
        self.column, self._sign, self._wanted = (part.strip(" '\"") for part in parts.groups())
        self.key = key_of(self.column)
        self.path = tuple(self.key.split("."))
        """The path may lead to a field of an object, as in `metadata.score`."""

    def check(self, row: Row) -> None:
        value = row[self.key] if self.key in row else value_at(self.path, row)
        if not is_filled(value):
            raise LeftOutError(f"Its {quoted(self.column)} is empty or missing.")
        if not self._holds(word_of(value), word_of(self._wanted)):
            wanted = f"{self._sign} {self._wanted[:60]}"
            raise LeftOutError(f"Its {quoted(self.column)} is {quoted(value)}, and not {wanted}.")

    def _holds(self, word: str, wanted: str) -> bool:
        if self._sign not in _ORDERS:
            return (FLAGS.get(word, word) == FLAGS.get(wanted, wanted)) != (self._sign == "!=")
        try:
            return bool(_ORDERS[self._sign](_number(word), _number(wanted)))
        except ValueError:
            compared = f"{quoted(word)}, which cannot be compared with {quoted(wanted)}"
            raise RowError(f"Its {quoted(self.column)} is {compared} as a number.") from None


def _number(word: str) -> float:
    """Parse a number that may have a decimal comma.

    A comma before the last three digits could also mark thousands, so it raises ValueError.
    """
    return float(re.sub(r",(?!\d{3}$)", ".", word))


def unknown_column(name: str, condition: Condition, columns: list[str]) -> UnclearLayoutError:
    reason = f"{name} has no column {quoted(condition.column)}. Say which rows to learn {_HOW}."
    return UnclearLayoutError(reason, columns, "rows")


class Sieve:
    """A sieve makes the checks that a row of chats must pass. An ordinary table needs none."""

    def __init__(self, head: Head, is_chosen: bool) -> None:
        """`is_chosen` says that the owner has given a condition, and so is asked no more."""
        self._head, self._is_chosen = head, is_chosen

    def checks(self, unused: Iterable[Cells]) -> list[Check]:
        """Return the checks for the columns that are not part of a record."""
        checks: list[Check] = []
        for cells in unused:
            if meanings.MEDIA.fullmatch(cells.key):
                checks.append(partial(_check_media, cells))
            elif words := _words_for(cells.key):
                if not all(map(meanings.CONTAINER.fullmatch, cells.path[:-1])):
                    # A field such as `asker.verified` need not be about the answer.
                    words = {word: True for word, is_good in words.items() if is_good}
                checks.append(partial(self._check_verdict, cells, words))
            elif meanings.STATUS.fullmatch(cells.key) or _are_verdicts(cells.values):
                checks.append(partial(self._check_status, cells))
        return checks

    def _check_verdict(self, cells: Cells, words: Mapping[str, bool], row: Row) -> None:
        if not is_filled(value := cells.of(row)):
            return
        if (is_good := words.get(key_of(word_of(value)))) is None:
            self.ask(cells, value)
        elif not is_good:
            raise LeftOutError(
                f"Its {quoted(cells.name)} is {quoted(value)}, which marks a bad answer."
            )

    def _check_status(self, cells: Cells, row: Row) -> None:
        """Ask the owner which rows to learn if a row's status is a word of blame, such as `failed`.

        Such a word may be about the answer, or about what the chat is about.
        """
        if isinstance(value := cells.of(row), str) and key_of(value) in _BLAME:
            self.ask(cells, value)

    def ask(self, cells: Cells, value: Any) -> None:
        if not self._is_chosen:
            example = f"{cells.name[:60]} {_comparison(cells.key, [*cells.values, value])}"
            raise UnclearLayoutError(
                f"{self._head.name} has the column {quoted(cells.name)}, with values such as "
                f"{quoted(value)}, which may mark some answers as bad. Say which rows to learn "
                f'{_HOW}: "all", or a condition such as "{example}".',
                self._head.columns,
                "rows",
            )


def _comparison(key: str, values: Sequence[Any]) -> str:
    """Return a comparison that fits the values, such as `>= 4`, to show as an example."""
    words = list(dict.fromkeys(word_of(value)[:60] for value in values))
    is_bad = bool(meanings.BAD.fullmatch(key))
    if set(words) <= {"0", "1"}:
        return "= 0" if is_bad else "= 1"
    with suppress(ValueError):
        return f"{'<' if is_bad else '>='} {sorted(words, key=_number)[len(words) // 2]}"
    known = _words_for(key) or FLAGS | _VERDICTS
    best = max(words, key=lambda word: known.get(key_of(word), 0.5))
    return f"{'!=' if known.get(key_of(best)) is False else '='} {best}"


def _words_for(key: str) -> dict[str, bool]:
    """Return whether each word in the column with this key means a good answer.

    A rating has no entry for 1, which may be the best or the worst.
    """
    if meanings.GOOD.fullmatch(key):
        return FLAGS | _VERDICTS
    if meanings.BAD.fullmatch(key):
        return {word: not truth for word, truth in FLAGS.items()}
    return TRUTHS | _VERDICTS if meanings.RATING.fullmatch(key) else {}


def _are_verdicts(values: Sequence[Any]) -> bool:
    return bool(values) and all(key_of(word_of(value)) in _VERDICTS for value in values)


def _check_media(cells: Cells, row: Row) -> None:
    if is_filled(cells.of(row)):
        raise LeftOutError(
            f"It comes with a picture, a sound or a film in {quoted(cells.name)}, "
            "which a model of text would not be given."
        )
