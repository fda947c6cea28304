"""This module holds the base of every message, and the small types that many of them share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from barnraise.protocol.limits import MAX_NAME_LENGTH

NOT_IN_NAMES = r"\x00-\x1f\x7f-\x9f\u2028-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb"
"""A name cannot hold controls, line breaks, or what overrides the direction of text around it."""
_UNSEEN = r"\s\xad\u034f\u061c\u115f\u1160\u200b-\u200f\u3164\ufe00-\ufe0f\uffa0"
"""Persian, Hindi and emoji need some of these unseen characters, but alone they make no name."""

Hash = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True,
        min_length=1,
        max_length=MAX_NAME_LENGTH,
        pattern=f"^[^{NOT_IN_NAMES}]*[^{NOT_IN_NAMES}{_UNSEEN}][^{NOT_IN_NAMES}]*$",
    ),
]
Count = Annotated[int, Field(ge=0, lt=2**53)]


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
