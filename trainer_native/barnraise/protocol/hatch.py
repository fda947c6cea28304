"""What a stage's process and its agent say about envelopes, over a socket on loopback."""

from typing import Literal
from uuid import UUID

from barnraise.protocol.messages import Message

ENVELOPE_PART_BYTES = 2**20


class Hatch(Message):
    """Where the agent listens. The process sends `secret` first."""

    port: int
    secret: str


class Slip(Message):
    """With `mail`, the body is a part of an envelope to or from `peer`.

    The process sends `watch` to have a link kept to a peer. When that ends, it gets `down`, with
    the same `topic`.
    """

    kind: Literal["mail", "watch", "down"]
    peer: UUID
    more: bool = False
    topic: UUID | None = None
