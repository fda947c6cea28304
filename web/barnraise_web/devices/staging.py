"""An update or a replay that comes in pieces. A device has one at a time."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from django.core.cache import cache

from barnraise.protocol.devices import Piece
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.hashing import blob_of
from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device
from barnraise_web.infra.blobs import Readable, Store, chunks_of

_STORE = Store("staged")
_KEPT_SECONDS, _SWEEP_SECONDS = 7 * 86_400, 3_600


def add_piece(device: Device, piece: Piece, content: Readable, size: int, most_bytes: int) -> int:
    """Returns how much the site has. A piece that does not follow on from that is ignored."""
    presence.arrive(device)
    if piece.offset + size > most_bytes:
        raise RefusedError(Code.TOO_LARGE, "That is more than any work of this device's can give.")
    path = _path(device, piece.hash)
    if not path.exists():
        shutil.rmtree(path.parent, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with path.open("r+b") as file:
        # Written at its own place, so a piece that comes twice at once does no harm.
        if piece.offset <= path.stat().st_size:
            file.seek(piece.offset)
            file.writelines(chunks_of(content))
    return path.stat().st_size


@contextmanager
def taking(device: Device, blob_hash: str) -> Iterator[tuple[Readable, int]]:
    """The whole, and its size. It is kept only if the site itself fails meanwhile."""
    path = _path(device, blob_hash)
    try:
        if not path.exists() or (blob := blob_of(path)).hash != blob_hash:
            raise RefusedError(Code.NOT_READY, "The pieces do not add up. Send them again.")
        with path.open("rb") as file:
            yield file, blob.size
    except RefusedError:
        shutil.rmtree(path.parent, ignore_errors=True)
        raise
    shutil.rmtree(path.parent, ignore_errors=True)


def forget_abandoned_pieces() -> None:
    if cache.add("staged-swept", True, _SWEEP_SECONDS):
        for path in _STORE.folder.glob("*/*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    shutil.rmtree(path.parent)


def _path(device: Device, blob_hash: str) -> Path:
    return _STORE.folder / str(device.pk) / blob_hash
