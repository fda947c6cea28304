"""Which rows are examples to learn, where a table marks, rates or illustrates its answers."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from barnraise.data.refusals import RowError, UnclearLayoutError, quoted
from barnraise.data.tables import meanings
from barnraise.data.tables.meanings import is_filled, word_of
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
_TRUTHS = {"true": True, "false": False}
_FLAGS = _TRUTHS | dict.fromkeys(("1", "yes", "y"), True) | dict.fromkeys(("0", "no", "n"), False)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_HOW = "on the file's page, with `keep` in a recipe, or with --keep"


class LeftOutError(RowError):
    """The row is sound, but is not an example to learn."""


def is_flag(value: Any) -> bool:
    return word_of(value) in _FLAGS


def marks_as_bad(key: str, value: Any) -> bool:
    return _words_for(key).get(key_of(word_of(value))) is False


class Condition:
    """The owner's own choice of rows, such as `rating >= 4`."""

    def __init__(self, keep: str) -> None:
        parts = CONDITION.fullmatch(keep)
        assert parts, "A layout checks it."
        self.column, self._sign, self._wanted = (part.strip(" '\"") for part in parts.groups())
        self.key = key_of(self.column)

    def check(self, row: Row) -> None:
        if not is_filled(value := row.get(self.key)):
            raise LeftOutError(f"Its {quoted(self.column)} is empty or missing.")
        if not self._holds(word_of(value), word_of(self._wanted)):
            wanted = f"{self._sign} {self._wanted[:60]}"
            raise LeftOutError(f"Its {quoted(self.column)} is {quoted(value)}, and not {wanted}.")

    def _holds(self, word: str, wanted: str) -> bool:
        if self._sign not in _ORDERS:
            return (_FLAGS.get(word, word) == _FLAGS.get(wanted, wanted)) != (self._sign == "!=")
        try:
            return bool(_ORDERS[self._sign](_number(word), _number(wanted)))
        except ValueError:
            compared = f"{quoted(word)}, which cannot be compared with {quoted(wanted)}"
            raise RowError(f"Its {quoted(self.column)} is {compared} as a number.") from None


def _number(word: str) -> float:
    """A comma is a decimal one, unless three digits follow it, when it could be either."""
    return float(re.sub(r",(?!\d{3}$)", ".", word))


def unknown_column(name: str, condition: Condition, columns: list[str]) -> UnclearLayoutError:
    reason = f"{name} has no column {quoted(condition.column)}. Say which rows to learn {_HOW}."
    return UnclearLayoutError(reason, columns, "rows")


class Sieve:
    """The checks that a row of chats must pass. An ordinary table has none."""

    def __init__(self, name: str, columns: list[str], is_chosen: bool) -> None:
        """`is_chosen` says that the owner has given a condition, and so is asked no more."""
        self._name, self._columns, self._is_chosen = name, columns, is_chosen

    def checks(self, unused: Mapping[str, Sequence[Any]]) -> list[Callable[[Row], None]]:
        """For the columns that are no part of a record, each with its first values."""
        checks: list[Callable[[Row], None]] = []
        for column, values in unused.items():
            key = key_of(column)
            if meanings.MEDIA.fullmatch(key):
                checks.append(partial(_check_media, key, column))
            elif words := _words_for(key):
                checks.append(partial(self._check_verdict, key, column, words))
            elif meanings.STATUS.fullmatch(key) or _are_verdicts(values):
                checks.append(partial(self._check_status, key, column))
        return checks

    def _check_verdict(self, key: str, column: str, words: Mapping[str, bool], row: Row) -> None:
        if not is_filled(value := row.get(key)):
            return
        if (is_good := words.get(key_of(word_of(value)))) is None:
            self._ask(column, value)
        elif not is_good:
            raise LeftOutError(
                f"Its {quoted(column)} is {quoted(value)}, which marks a bad answer."
            )

    def _check_status(self, key: str, column: str, row: Row) -> None:
        """Such a word may be about the answer, or about what the chat is about."""
        if isinstance(value := row.get(key), str) and key_of(value) in _BLAME:
            self._ask(column, value)

    def _ask(self, column: str, value: Any) -> None:
        if not self._is_chosen:
            example = (
                f"{column[:60]} >= 4" if word_of(value)[-1:].isdigit() else f"{column[:60]} = good"
            )
            raise UnclearLayoutError(
                f"{self._name} has the column {quoted(column)}, with values such as "
                f"{quoted(value)}, which may mark some answers as bad. Say which rows to learn "
                f'{_HOW}: "all", or a condition such as "{example}".',
                self._columns,
                "rows",
            )


def _words_for(key: str) -> dict[str, bool]:
    """Whether each word means a good answer. A rating of 1 may be the best or the worst."""
    if meanings.GOOD.fullmatch(key):
        return _FLAGS | _VERDICTS
    if meanings.BAD.fullmatch(key):
        return {word: not truth for word, truth in _FLAGS.items()}
    return _TRUTHS | _VERDICTS if meanings.RATING.fullmatch(key) else {}


def _are_verdicts(values: Sequence[Any]) -> bool:
    return bool(values) and all(key_of(word_of(value)) in _VERDICTS for value in values)


def _check_media(key: str, column: str, row: Row) -> None:
    if is_filled(row.get(key)):
        raise LeftOutError(
            f"It comes with a picture, a sound or a film in {quoted(column)}, "
            "which a model of text would not be given."
        )
