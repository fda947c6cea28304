"""Devices use these messages to find peers, to set up a link, and to talk over one."""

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
"""Asking the tracker about a smaller blob would cost the site as much as sending it."""
WIRE_PIECE_BYTES = 16_384
"""This is the largest message of a data channel that every browser takes."""

_LEAST_CHUNK_BYTES, _USUAL_CHUNKS = 2**18, 1_024


def chunk_bytes_for(size: int) -> int:
    return min(max(math.ceil(size / _USUAL_CHUNKS), _LEAST_CHUNK_BYTES), MAX_BODY_BYTES)


class IceServer(Message):
    urls: list[str] = Field(max_length=8)
    username: str = ""
    credential: str = ""


class Signal(Message):
    """A signal goes over the site's socket, to set up a link between two devices.

    A `call` gets a `ring` and an `offer` gets an `answer`, or either gets a `refusal`.
    """

    type: Literal["signal"] = "signal"
    kind: Literal["call", "ring", "offer", "answer", "refusal"]
    run: Count
    peer: UUID = Field(description="The id of the device at the other end of the link.")
    session: UUID = Field(
        description="The id of this attempt to set up a link. The device that calls chooses it."
    )
    sdp: str = Field("", max_length=MAX_SDP_LENGTH)
    servers: list[IceServer] = Field(
        [],
        max_length=4,
        description="The ICE servers with which to set up the link. The site fills them in.",
    )


class Seeking(Message):
    """A device asks which peers have a blob. By asking, it offers the blob to later askers."""

    hash: Hash


class Sources(Message):
    """This answer says which peers have a blob.

    With no `peers`, the device gets the blob from the site.
    """

    shareable: bool
    pending: bool = Field(
        False, description="Whether peers have the blob, but its chunks are yet to be hashed."
    )
    peers: list[UUID] = Field(
        [], max_length=MAX_SOURCES, description="The devices that have the blob, or soon will."
    )
    chunk_bytes: int = Field(_LEAST_CHUNK_BYTES, ge=1, le=MAX_BODY_BYTES)
    chunks: list[Hash] = Field([], max_length=MAX_CHUNKS)


class Shortcut(Message):
    """A shortcut says where an agent takes TLS connections, at the address that the link found."""

    port: int = Field(ge=1, le=65_535)
    certificate: Hash
    secret: Hash


class Hello(Message):
    type: Literal["hello"] = "hello"
    shortcut: Shortcut | None = None


class Tried(Message):
    """This message says whether a shortcut worked. It follows `hello`, if both ends named one."""

    type: Literal["tried"] = "tried"
    worked: bool


class Ping(Message):
    type: Literal["ping"] = "ping"
    at: float
    filler_bytes: int = Field(
        0,
        ge=0,
        le=2**20,
        description="The number of filler bytes that the pong's body should hold, to measure the "
        "link's speed.",
    )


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
    """A chunk answers a `want`. An empty body means that the peer cannot give it."""

    type: Literal["chunk"] = "chunk"
    id: Count


class Mail(Message):
    """Mail carries a part of an envelope between the stages of a split model."""

    type: Literal["mail"] = "mail"
    more: bool = False


class Gone(Message):
    """The device runs no stage, so it takes no envelopes."""

    type: Literal["gone"] = "gone"


LinkMessage = Hello | Tried | Ping | Pong | Want | Chunk | Mail | Gone

OVER_LINK: TypeAdapter[LinkMessage] = TypeAdapter(
    Annotated[LinkMessage, Field(discriminator="type")]
)
