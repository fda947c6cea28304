"""This module holds the base of every message, and the small types that many of them share."""

import re
import unicodedata
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import PydanticCustomError

from barnraise.protocol.limits import MAX_NAME_LENGTH

NOT_IN_NAMES = r"\x00-\x1f\x7f-\x9f\u2028-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb"
"""A name cannot hold controls, line breaks, or what overrides the direction of text around it."""
_UNSEEN = r"\s\xad\u034f\u061c\u115f\u1160\u200b-\u200f\u2800\u3164\ufe00-\ufe0f\uffa0"
_UNSEEN += r"\U000e0000-\U000e01ef"
"""Persian, Hindi and emoji need some of these unseen characters, but alone they make no name."""


def _in_words(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    try:
        return check(value)
    except ValidationError as error:
        if error.errors()[0]["type"] == "string_pattern_mismatch":
            raise PydanticCustomError("unreadable", UNREADABLE) from None
        raise


UNREADABLE = "Give one line that can be read, with no control or direction characters"
IN_WORDS = WrapValidator(_in_words)
"""This gives `UNREADABLE` as the reason for a refusal, where pydantic would quote the pattern."""

Hash = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True,
        min_length=1,
        max_length=MAX_NAME_LENGTH,
        pattern=f"^[^{NOT_IN_NAMES}]*[^{NOT_IN_NAMES}{_UNSEEN}][^{NOT_IN_NAMES}]*$",
    ),
    IN_WORDS,
]
Count = Annotated[int, Field(ge=0, lt=2**53)]


def appearance(name: str) -> str:
    """Return what a reader sees of a name, so that two that look alike compare as equal."""
    words = (re.sub(f"[{_UNSEEN}]", "", word) for word in name.split())
    return unicodedata.normalize("NFC", " ".join(filter(None, words)))


class Message(BaseModel):
    """A message ignores unknown fields, so that either end can be newer than the other.

    A field with an alias has that name on the wire.
    """

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )


class Blob(Message):
    """A blob is some bytes that are named by their SHA-256."""

    hash: Hash
    size: Count


class Problem(Message):
    """A problem is the body of every refusal."""

    code: str
    reason: str
