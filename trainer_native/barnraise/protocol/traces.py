"""A replay hands in a trace beside its update, to show that it took the steps itself."""

import struct

from pydantic import Field, field_validator

from barnraise.protocol.messages import Count, Message

TRACED_VALUES = 256
MAX_TRACED_STEPS = 16
ROW = struct.Struct(f"<{TRACED_VALUES}f")
_MAGIC = b"BRNT"


class Trace(Message):
    """A trace says which weights a replay must note, and when.

    After each of `steps`, the device notes the start minus the weight at `places`. That makes one
    row.
    """

    steps: list[Count] = Field(
        min_length=1,
        max_length=MAX_TRACED_STEPS,
        description="The steps after which the device notes the weights. They count from 1, and a "
        "head start's steps come first.",
    )
    places: dict[str, list[Count]] = Field(
        max_length=TRACED_VALUES,
        description="The places to note in each flattened tensor, by the tensor's name. A row "
        "holds the tensors in the sorted order of their names.",
    )

    @field_validator("places")
    @classmethod
    def _fill_a_row(cls, places: dict[str, list[int]]) -> dict[str, list[int]]:
        if sum(map(len, places.values())) != TRACED_VALUES:
            raise ValueError(f"there must be {TRACED_VALUES} places in all")
        return places

    @property
    def size(self) -> int:
        """Return the trace's size in bytes, as it goes before the frame."""
        return len(_MAGIC) + len(self.steps) * ROW.size


MAX_TRACE_BYTES = len(_MAGIC) + MAX_TRACED_STEPS * ROW.size


def with_rows(rows: bytes, frame: bytes) -> bytes:
    """Return the body of a replay, which is the trace's rows, if any, and then the frame."""
    return _MAGIC + rows + frame if rows else frame


def split_rows(body: bytes, trace: Trace) -> tuple[bytes, bytes]:
    """Split a replay's body, or its first part, into the trace's rows and all that follows.

    The rows are empty if the body does not begin with them.
    """
    if body.startswith(_MAGIC) and len(body) >= trace.size:
        return body[len(_MAGIC) : trace.size], body[trace.size :]
    return b"", body
