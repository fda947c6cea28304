"""This module finds out from the kept envelopes whether one member of a pipeline did its work.

All members keep their envelopes. The member's work is done again from those that it got, and
compared with those that it signed. So it is not blamed for what others fed it, and nobody can put
words into its mouth.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import torch

from barnraise.coordination.verdicts import UNREADABLE, Account
from barnraise.data.shards import Rows
from barnraise.models.weights import Tensors
from barnraise.pipeline import boundary, envelopes
from barnraise.pipeline.conductor import join_pieces
from barnraise.pipeline.envelopes import AnyNote, Envelope, envelopes_in
from barnraise.pipeline.member import Duty, Member, OutOfStepError
from barnraise.pipeline.stage import Stage
from barnraise.protocol.packets import BadPacketError
from barnraise.protocol.stages import MAX_DOSSIER_BYTES, ActivationBits
from barnraise.training.replaying import distance_between

_Key = tuple[str, tuple[int, int, int], int, int]
"""A key is an envelope's type, attempt, index and recipient."""


def examine(
    stage: Stage,
    duty: Duty,
    start: Tensors,
    rows: Rows,
    dossiers: Mapping[int, Path],
    update: Path | None,
) -> Account:
    """Do a member's work again, and return how far that is from what the member signed.

    `update` is given if this member handed it in.
    """
    signed = {
        key: envelope.body
        for dossier in dossiers.values()
        for envelope in envelopes_in(dossier, duty.lease.id, duty.pipeline)
        if envelope.header.sender == duty.me
        and (key := _key(envelope.header.to, envelope.header.note))
    }
    distances, pieces = [0.0], list[Envelope]()

    def compare(to: int, note: AnyNote, body: bytes) -> None:
        if (key := _key(to, note)) and (claim := signed.pop(key, None)) is not None:
            distances.append(_distance(duty, note, claim, body))

    member = Member(stage, duty, start, rows, compare)
    own = dossiers.get(duty.me)
    with suppress(OutOfStepError):
        for envelope in envelopes_in(own, duty.lease.id, duty.pipeline) if own else ():
            if envelope.header.to == duty.me:
                pieces += [envelope] * isinstance(envelope.header.note, envelopes.Piece)
                with suppress(BadPacketError):
                    member.take(envelope)
                while member.work():
                    pass
    is_full = bool(own and own.stat().st_size >= MAX_DOSSIER_BYTES and not _is_padded(own, duty))
    complete = not signed
    if update and not is_full:
        joins = [distance_between(update, join, duty.shapes).whole for join in _joins(duty, pieces)]
        distances.append(min(joins, default=0))
        complete &= bool(joins)
    return Account(max(distances), complete or is_full)


def _is_padded(dossier: Path, duty: Duty) -> bool:
    """Return whether a dossier is full of something other than envelopes."""
    genuine = sum(
        len(envelope.body) for envelope in envelopes_in(dossier, duty.lease.id, duty.pipeline)
    )
    return genuine < MAX_DOSSIER_BYTES / 4


def _joins(duty: Duty, pieces: list[Envelope]) -> Iterator[bytes]:
    for attempt in {piece.header.note.attempt for piece in pieces}:
        its = [piece for piece in pieces if piece.header.note.attempt == attempt]
        stages = {duty.pipeline.hands[piece.header.sender].stage for piece in its}
        if len(stages) == len(duty.pipeline.spans):
            with suppress(BadPacketError):
                yield join_pieces(duty, its)


def _key(to: int, note: AnyNote) -> _Key | None:
    if isinstance(note, envelopes.Tensors):
        return note.type, note.attempt.rank, note.index, to
    return (note.type, note.attempt.rank, 0, to) if isinstance(note, envelopes.Piece) else None


def _distance(duty: Duty, note: AnyNote, claim: bytes, replay: bytes) -> float:
    if isinstance(note, envelopes.Piece):
        return 0 if claim == replay else distance_between(claim, replay, duty.shapes).whole
    if len(claim) != len(replay):
        return UNREADABLE
    bits: ActivationBits = (
        16 if note.type == "sum" and duty.pipeline.bits == 8 else duty.pipeline.bits
    )
    shape = (boundary.values_in(len(replay), bits),)
    claimed, replayed = (boundary.decode(body, shape, bits) for body in (claim, replay))
    error, length = (float(torch.linalg.vector_norm(t)) for t in (claimed - replayed, replayed))
    if not math.isfinite(length):  # It was fed what no member could make sense of.
        return 0
    return (
        min(error / length, UNREADABLE)
        if length and math.isfinite(error)
        else UNREADABLE * bool(error)
    )
