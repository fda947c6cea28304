"""Links between devices: finding peers, setting a link up, and what goes over one."""

import math
from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field, TypeAdapter

from barnraise.protocol.messages import Count, Hash, Message

PeerMode = Literal["direct", "relay", "none"]

MAX_SDP_LENGTH = 12_000
MAX_HEADER_BYTES = 64_000
MAX_BODY_BYTES = 2**23
MAX_CHUNKS = 2**16
MAX_SOURCES = 8
LEAST_SHARED_BYTES = 32_000
"""Asking the tracker about less would cost the site as much as sending it."""
WIRE_PIECE_BYTES = 16_384
"""The largest message of a data channel that every browser takes."""

_LEAST_CHUNK_BYTES, _USUAL_CHUNKS = 2**18, 1_024


def chunk_bytes_for(size: int) -> int:
    return min(max(math.ceil(size / _USUAL_CHUNKS), _LEAST_CHUNK_BYTES), MAX_BODY_BYTES)


class IceServer(Message):
    urls: list[str] = Field(max_length=8)
    username: str = ""
    credential: str = ""


class Signal(Message):
    """Over the socket. A `call` gets a `ring`, an `offer` an `answer`, or either a `refusal`."""

    type: Literal["signal"] = "signal"
    kind: Literal["call", "ring", "offer", "answer", "refusal"]
    run: Count
    peer: UUID = Field(description="The other device.")
    session: UUID = Field(description="Chosen by the caller.")
    sdp: str = Field("", max_length=MAX_SDP_LENGTH)
    servers: list[IceServer] = Field([], max_length=4, description="From the site.")


class Seeking(Message):
    """By asking, a device offers the blob to those that ask later."""

    hash: Hash


class Sources(Message):
    """With no `peers`, get the blob from the site."""

    shareable: bool
    pending: bool = Field(False, description="Peers have it, but its chunks are yet to be hashed.")
    peers: list[UUID] = Field([], max_length=MAX_SOURCES, description="They have it, or soon will.")
    chunk_bytes: int = Field(_LEAST_CHUNK_BYTES, ge=1, le=MAX_BODY_BYTES)
    chunks: list[Hash] = Field([], max_length=MAX_CHUNKS)


class Shortcut(Message):
    """Where an agent takes TLS connections, at the address that the link has found."""

    port: int = Field(ge=1, le=65_535)
    certificate: Hash
    secret: Hash


class Hello(Message):
    type: Literal["hello"] = "hello"
    shortcut: Shortcut | None = None


class Tried(Message):
    """Follows `hello`, if both ends named a shortcut."""

    type: Literal["tried"] = "tried"
    worked: bool


class Ping(Message):
    type: Literal["ping"] = "ping"
    at: float
    filler_bytes: int = Field(0, ge=0, le=2**20, description="For the pong's body.")


class Pong(Message):
    type: Literal["pong"] = "pong"
    at: float


class Want(Message):
    type: Literal["want"] = "want"
    id: Count
    hash: Hash
    offset: Count
    size: int = Field(ge=1, le=MAX_BODY_BYTES)


class Chunk(Message):
    """The answer to a `want`. With an empty body, the peer cannot give it."""

    type: Literal["chunk"] = "chunk"
    id: Count


class Mail(Message):
    """A part of an envelope between the stages of a split model."""

    type: Literal["mail"] = "mail"
    more: bool = False


class Gone(Message):
    """The device runs no stage, so it takes no envelopes."""

    type: Literal["gone"] = "gone"


LinkMessage = Hello | Tried | Ping | Pong | Want | Chunk | Mail | Gone

OVER_LINK: TypeAdapter[LinkMessage] = TypeAdapter(
    Annotated[LinkMessage, Field(discriminator="type")]
)
