"""This module defines what a pipeline's members say to each other.

Every envelope is signed, and can serve as evidence.
"""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field, ValidationError

from barnraise.protocol.messages import Count, Message
from barnraise.protocol.packets import BadPacketError, pack, read_packet
from barnraise.protocol.stages import MAX_DOSSIER_BYTES, Pipeline

_SIGNATURE_BYTES = 64
_ANY_SIZE = 2**32


class Attempt(Message):
    """An attempt is one try at a step.

    Each roll call begins a new `term`, and ends all earlier attempts.
    """

    term: Count
    conductor: Count
    step: Count

    @property
    def rank(self) -> tuple[int, int, int]:
        return self.term, -self.conductor, self.step


class Note(Message):
    attempt: Attempt


class Commit(Message):
    """A commit says that all members have an attempt's gradients, so they take the step."""

    attempt: Attempt
    norm: float = Field(ge=0)


class Begin(Note):
    """This note begins an attempt at a step.

    With no `paths` the lease is over, and each stage hands the conductor its piece.
    """

    type: Literal["begin"] = "begin"
    members: list[Count]
    paths: list[list[Count]] = Field(description="For each micro-batch, a member of each stage.")
    commit: Commit | None = Field(description="Of the step before.")
    losses: float = Field(description="Summed over the steps so far.")
    passes: list[Count] = Field(description="By each member, in the steps so far.")


class Call(Note):
    type: Literal["call"] = "call"


class Present(Note):
    type: Literal["present"] = "present"
    last: Begin | None


class Tensors(Note):
    """This note carries activations or their gradients, or weights' gradients.

    Its `index` is the micro-batch for the first two, and the pool for the last.
    """

    type: Literal["forward", "backward", "sum"]
    index: Count


class Ready(Note):
    type: Literal["ready"] = "ready"
    loss: float
    square: float | None = Field(ge=0, description="Of its stage's gradients, if that is finite.")
    seconds: float = Field(ge=0, description="That it computed.")
    tired: bool


class Piece(Note):
    """This note hands in a stage's piece of the update, as a frame in the envelope's body."""

    type: Literal["piece"] = "piece"


class Lost(Note):
    """This note says that the sender cannot reach `who`, or is `who` and leaves."""

    type: Literal["lost"] = "lost"
    who: Count


class Dismiss(Note):
    type: Literal["dismiss"] = "dismiss"


AnyNote = Begin | Call | Present | Tensors | Ready | Piece | Lost | Dismiss


class Header(Message):
    lease: UUID
    sender: Count
    to: Count
    note: Annotated[AnyNote, Field(discriminator="type")]


@dataclass(frozen=True)
class Envelope:
    header: Header
    body: bytes


def seal(key: Ed25519PrivateKey, header: Header, body: bytes) -> bytes:
    return pack(header, key.sign(_digest(header.model_dump_json().encode(), body)) + body)


def unseal(content: bytes, lease: UUID, pipeline: Pipeline) -> Envelope | None:
    """Check an envelope's signature and return the envelope, or None if it is of another lease."""
    if not (packet := read_packet(io.BytesIO(content).read, _ANY_SIZE)):
        raise BadPacketError("An envelope is cut short.")
    return _checked(*packet, lease, pipeline)


def envelopes_in(dossier: Path, lease: UUID, pipeline: Pipeline) -> Iterator[Envelope]:
    """Yield the lease's envelopes from a dossier, up to the first that is not genuine."""
    with dossier.open("rb") as file:
        try:
            while packet := read_packet(file.read, MAX_DOSSIER_BYTES):
                if envelope := _checked(*packet, lease, pipeline):
                    yield envelope
        except BadPacketError:
            return


def _checked(header: bytes, signed: bytes, lease: UUID, pipeline: Pipeline) -> Envelope | None:
    signature, body = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
    try:
        if (parsed := Header.model_validate_json(header)).lease != lease:
            return None
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(pipeline.hands[parsed.sender].key))
        key.verify(signature, _digest(header, body))
    except (ValidationError, IndexError, InvalidSignature):
        raise BadPacketError("An envelope is not what its sender signed.") from None
    return Envelope(parsed, body)


def _digest(header: bytes, body: bytes) -> bytes:
    return b"barnraise letter\n" + hashlib.sha256(header).digest() + hashlib.sha256(body).digest()
