"""A stage's process and its agent pass envelopes with these messages, over a loopback socket."""

from typing import Literal
from uuid import UUID

from barnraise.protocol.messages import Message

ENVELOPE_PART_BYTES = 2**20


class Hatch(Message):
    """A hatch says where the agent listens. The process sends `secret` first."""

    port: int
    secret: str


class Slip(Message):
    """A slip is the header of a packet between a stage's process and its agent.

    With `mail`, the body is a part of an envelope to or from `peer`. The process sends `watch` to
    have a link kept to a peer. When that link ends, the process gets `down`, with the same `topic`.
    """

    kind: Literal["mail", "watch", "down"]
    peer: UUID
    more: bool = False
    topic: UUID | None = None
