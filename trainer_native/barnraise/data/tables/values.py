"""This module turns a cell into clean text, or into the list or object that it spells."""

import ast
import json
import math
import re
import warnings
from typing import Any

from barnraise.data.refusals import RowError
from barnraise.data.tables.rows import MAX_ROW_CHARACTERS, TOO_LONG
from barnraise.data.text import compose

_MAX_LITERAL_CHARACTERS = 1_000_000
_SURROGATE = re.compile("[\ud800-\udfff]")
_INDENTED = ("  ", "\t")


def text_of(value: Any, what: str) -> str:
    """Return a cell as clean text, which is empty for a missing value.

    Space around the text is removed, apart from the indentation of code.
    """
    if not isinstance(value, str):
        return _spelled(value, what)
    if len(value) > MAX_ROW_CHARACTERS:
        raise RowError(TOO_LONG)
    if "\0" in value or not (value.isascii() or not _SURROGATE.search(value)):
        raise RowError(f"{what} holds a zero byte or half a character, which is not text.")
    if "\r" in value:
        value = value.replace("\r\n", "\n").replace("\r", "\n")
    if not value.isascii():
        value = compose(value.replace("\ufeff", ""))
    text: str = value.rstrip()
    return text if text.startswith(_INDENTED) and "\n" in text else text.lstrip()


def _spelled(value: Any, what: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bytes):
        raise RowError(f"{what} holds bytes, not text.")
    if isinstance(value, list | dict):
        raise RowError(f"{what} holds a list or an object, not text. Pick from it in a template.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def list_of(value: Any) -> list[Any] | None:
    return value if isinstance(value := nested_value(value), list) else None


def nested_value(value: Any) -> Any:
    """Return the list or object that a cell holds as JSON, or as Python prints it.

    The second form is what pandas writes. Any other value is returned as it is, and a missing one
    as None.
    """
    if isinstance(value, float) and math.isnan(value):
        return None
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        return json.loads(value, strict=False)
    except (ValueError, RecursionError):
        return value if (literal := _literal(value)) is None else literal


def _literal(text: str) -> Any:
    if len(text) > _MAX_LITERAL_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            # NumPy's arrays print with no commas.
            return ast.literal_eval(text.strip().replace("}\n {", "}, {"))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
