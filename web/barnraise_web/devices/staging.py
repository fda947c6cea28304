"""This module stages an update or a replay that comes in pieces. A device has one at a time.

A device can write only to its staging area. Its bytes reach a run's store as the site's own copy,
once they have been hashed.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.core.cache import cache
from django.utils import timezone

from barnraise.protocol.devices import Piece, SignedPiece, Staged
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.hashing import blob_of
from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device
from barnraise_web.infra.blobs import Readable
from barnraise_web.infra.drafts import KEPT_FOR, Draft
from barnraise_web.infra.rates import Rate
from barnraise_web.infra.storage import storage

_PREFIX = "staged"
_SWEEP_SECONDS = 3_600
_DIRECT_STARTS = Rate("direct uploads", 120, 600)
"""Without this limit, a device could collect addresses for many drafts, and then fill them all."""


class _DeviceDraft(Draft):
    def __init__(self, device: Device, blob_hash: str) -> None:
        self._area = f"{_PREFIX}/{device.pk}"
        super().__init__(f"{self._area}/{blob_hash}.part")

    def delete(self) -> None:
        """Delete all of the device's drafts."""
        storage().clear(self._area)


def add_piece(
    device: Device, piece: Piece, content: Readable, size: int, most_bytes: int
) -> Staged:
    """Add a piece to the device's draft, and return how much of the draft the site has."""
    presence.arrive(device)
    if max(piece.offset + size, piece.size) > most_bytes:
        raise RefusedError(Code.TOO_LARGE, "That is more than any work of this device's can give.")
    if not (draft := _DeviceDraft(device, piece.hash)).size:
        draft.delete()
    if fresh := draft.new_part(piece.offset, content.read(size)):
        draft.append(fresh)
    return Staged(received=draft.size, direct=_sign_next(device, piece, draft))


@contextmanager
def taking(device: Device, blob_hash: str) -> Iterator[tuple[Readable, int]]:
    """Yield the whole staged upload and its size, and then delete it."""
    with ExitStack() as stack:
        try:
            blob = blob_of(path := stack.enter_context(_DeviceDraft(device, blob_hash).taking()))
        except FileNotFoundError:
            blob = None
        if not blob or blob.hash != blob_hash:
            raise RefusedError(Code.NOT_READY, "The pieces do not add up. Send them again.")
        yield stack.enter_context(path.open("rb")), blob.size


def forget_abandoned_pieces() -> None:
    if cache.add("staged-swept", True, _SWEEP_SECONDS):
        oldest = timezone.now() - KEPT_FOR
        abandoned = {item.key for item in storage().items(_PREFIX) if item.stored_at < oldest}
        for device_id in {key.split("/")[1] for key in abandoned}:
            storage().clear(f"{_PREFIX}/{device_id}")


def _sign_next(device: Device, piece: Piece, draft: Draft) -> SignedPiece | None:
    size = min(piece.direct_bytes, piece.size - draft.size)
    if size <= 0 or not (url := storage().url_to_write_draft(draft.key, draft.size, size)):
        return None
    if not draft.size:
        try:
            _DIRECT_STARTS.spend(device.pk)
        except RefusedError:
            return None
    return SignedPiece(url=url, size=size)
