"""This module stages an update or a replay that comes in pieces. A device has one at a time.

A device can write only to its staging area. Its bytes reach a run's store as the site's own copy,
once they have been hashed.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

from django.core.cache import cache
from django.utils import timezone

from barnraise.protocol.devices import Piece, SignedPiece, Staged
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.hashing import blob_of
from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device
from barnraise_web.infra.blobs import Readable, StorageAwayError
from barnraise_web.infra.rates import Rate
from barnraise_web.infra.storage import storage

_PREFIX = "staged"
_KEPT_FOR, _SWEEP_SECONDS = timedelta(days=7), 3_600
_DIRECT_STARTS = Rate("direct uploads", 120, 600)
"""Without this limit, a device could collect addresses for many drafts, and then fill them all."""


def add_piece(
    device: Device, piece: Piece, content: Readable, size: int, most_bytes: int
) -> Staged:
    """Add a piece to the device's draft, and return how much of the draft the site has.

    Bytes that the site has already are skipped, and so is a piece that would leave a gap.
    """
    presence.arrive(device)
    if max(piece.offset + size, piece.size) > most_bytes:
        raise RefusedError(Code.TOO_LARGE, "That is more than any work of this device's can give.")
    draft = _draft(device, piece.hash)
    if not (received := storage().draft_size(draft)):
        storage().clear(_drafts_of(device))
    if piece.offset <= received < piece.offset + size:
        content.read(received - piece.offset)
        storage().write_draft(draft, received, content)
        received = storage().draft_size(draft)
    return Staged(received=received, direct=_sign_next(device, piece, received))


@contextmanager
def taking(device: Device, blob_hash: str) -> Iterator[tuple[Readable, int]]:
    """Yield the whole staged upload and its size, and then delete it.

    The upload is kept only if the site itself fails meanwhile.
    """
    try:
        with ExitStack() as stack:
            try:
                path = stack.enter_context(storage().draft_file(_draft(device, blob_hash)))
                blob = blob_of(path)
            except FileNotFoundError:
                blob = None
            if not blob or blob.hash != blob_hash:
                raise RefusedError(Code.NOT_READY, "The pieces do not add up. Send them again.")
            yield stack.enter_context(path.open("rb")), blob.size
    except RefusedError:
        _forget(device)
        raise
    _forget(device)


def forget_abandoned_pieces() -> None:
    if cache.add("staged-swept", True, _SWEEP_SECONDS):
        oldest = timezone.now() - _KEPT_FOR
        abandoned = {item.key for item in storage().items(_PREFIX) if item.stored_at < oldest}
        for device_id in {key.split("/")[1] for key in abandoned}:
            storage().clear(f"{_PREFIX}/{device_id}")


def _sign_next(device: Device, piece: Piece, received: int) -> SignedPiece | None:
    size = min(piece.direct_bytes, piece.size - received)
    draft = _draft(device, piece.hash)
    if size <= 0 or not (url := storage().url_to_write_draft(draft, received, size)):
        return None
    if not received:
        try:
            _DIRECT_STARTS.spend(device.pk)
        except RefusedError:
            return None
    return SignedPiece(url=url, size=size)


def _forget(device: Device) -> None:
    with suppress(StorageAwayError):  # Its next upload does it, or the sweep.
        storage().clear(_drafts_of(device))


def _drafts_of(device: Device) -> str:
    return f"{_PREFIX}/{device.pk}"


def _draft(device: Device, blob_hash: str) -> str:
    return f"{_drafts_of(device)}/{blob_hash}.part"
