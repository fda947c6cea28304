"""This module defines the errors that say why data is not read.

A row is skipped, a file is refused, or a guard stops everything.
"""

from collections.abc import Iterable, Mapping
from typing import NoReturn

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.sources import Question

_MAX_QUOTE_LENGTH = 60
_MAX_NAMES_LISTED = 20


class RowError(Exception):
    """One row cannot be used. The message is the reason for skipping it."""


class GuardError(RefusedError):
    """An archive or a template is unsafe or unsound, so going on to the next record is no use."""

    def __init__(self, reason: str, code: Code = Code.BAD_DATA) -> None:
        super().__init__(code, reason)


class UnclearLayoutError(RefusedError):
    """The file was read, but its owner must say what it means, such as which columns to learn."""

    def __init__(
        self,
        reason: str,
        columns: Iterable[str] = (),
        question: Question = "columns",
        readings: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(Code.BAD_DATA, reason)
        self.columns, self.question = list(columns), question
        self.readings = dict(readings or {})
        """Each reading is a sample of the file, decoded with an encoding that could be its own."""


def refuse(reason: str) -> NoReturn:
    raise RefusedError(Code.BAD_DATA, reason) from None


def quoted(value: object) -> str:
    """Return a name from someone's file in quotes, cut short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= _MAX_QUOTE_LENGTH else text[:_MAX_QUOTE_LENGTH] + "...")


def listed(names: Iterable[str]) -> str:
    shown = [quoted(name) for name in names]
    hidden = len(shown) - _MAX_NAMES_LISTED
    return ", ".join(shown[:_MAX_NAMES_LISTED]) + (f" and {hidden:,} more" if hidden > 0 else "")
