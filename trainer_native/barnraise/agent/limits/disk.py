"""This module enforces the limit on disk.

Nothing large is written before its room has been claimed here.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from os import stat_result
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from barnraise.agent.errors import ShortageError
from barnraise.agent.folders import Folders, Slot, read_record, write_record
from barnraise.protocol.messages import Blob, Hash
from barnraise.protocol.wording import bytes_apart, short_bytes

LOG_BYTES = 1_000_000
"""Each log may grow to this size. A device has one for its training, and its agent has two."""
_RUNNING_BYTES = 4 * LOG_BYTES
_LEAVE_FREE_BYTES = 250_000_000
_SMALL_BYTES, _MOST_SMALL_FILES = 20_000_000, 200
"""The cache keeps only this many unclaimed files under this size.

Old patches are of no use, and every claim looks at every file.
"""


class _Claim(BaseModel):
    blobs: dict[str, int] = {}
    own_bytes: int = 0
    """The slot's own folder needs this much room."""


class _Path(BaseModel):
    """This record lists the weight files of the mixture's path that the device last worked on."""

    run: int
    hashes: set[Hash] = set()


class Disk:
    """This class is one device's view of the disk.

    All the devices that use one home share its cache and its limit.
    """

    def __init__(self, folders: Folders, slot: Slot, limit_bytes: Callable[[], int]) -> None:
        self._folders, self._slot, self._limit_bytes = folders, slot, limit_bytes
        self._lock = FileLock(folders.state / "disk.lock")

    def claim(self, blobs: Collection[Blob] = (), own_bytes: int = 0) -> None:
        """Claim room for these blobs and `own_bytes` more, in place of the device's last claim.

        Files that nobody claims are deleted, oldest first, to make room.
        """
        claim = _Claim(blobs={blob.hash: blob.size for blob in blobs}, own_bytes=own_bytes)
        with self._lock:
            self._make_room(claim)
            write_record(self._slot.folder / "claim.json", claim)

    def hold_one_path(self, run: int, weights: Collection[Blob]) -> None:
        """Record this path's weight files, and delete another path's unless they are claimed.

        Otherwise the paths on one device would add up to their whole mixture.
        """
        record, cache = self._slot.folder / "path.json", self._folders.cache
        with self._lock:
            last = read_record(record, _Path) or _Path(run=run)
            if last.run != run:
                claims = filter(None, map(_claim_of, self._folders.slots()))
                for name in last.hashes.difference(*(claim.blobs for claim in claims)):
                    _delete(cache / name)
            kept = {name for name in last.hashes if (cache / name).exists()}
            write_record(record, _Path(run=run, hashes=kept | {blob.hash for blob in weights}))

    def _make_room(self, own: _Claim) -> None:
        claimed, needed, used = Counter[str](), 0, 0
        for slot in self._folders.slots():
            held = sum(status.st_size for _, status in _files(slot.folder))
            claim = own if slot == self._slot else _claim_of(slot)
            claimed |= Counter(claim.blobs if claim else {})
            needed += max(held, claim.own_bytes + _RUNNING_BYTES) if claim else held
            used += held
        needed += claimed.total()
        spare = []
        for path, status in _files(self._folders.cache):
            used += status.st_size
            if path.stem not in claimed or status.st_size > claimed[path.stem]:
                spare.append((status.st_mtime, status.st_size, path))

        small = sorted(file for file in spare if file[1] < _SMALL_BYTES)
        stale = {path for _, _, path in small[:-_MOST_SMALL_FILES]}

        limit = self._limit_bytes()
        possible = used + shutil.disk_usage(self._folders.home).free - _LEAVE_FREE_BYTES
        excess = needed + sum(size for _, size, _ in spare) - min(limit, possible)
        helps = needed <= limit or not own.blobs
        for _, size, path in sorted(spare):
            if (path in stale or (helps and excess > 0)) and _delete(path):
                excess -= size
        if excess > 0 and (own.blobs or own.own_bytes):
            needs, most = bytes_apart(needed, limit)
            raise ShortageError(
                f"this run needs {needs} of disk and you allow {most}"
                if needed > limit
                else f"the disk is full: free {short_bytes(excess)} where {self._folders.home} is"
            )


def _delete(path: Path) -> bool:
    with suppress(PermissionError):  # On Windows, while something reads it.
        path.unlink(missing_ok=True)
        return True
    return False


def _claim_of(slot: Slot) -> _Claim | None:
    if not slot.is_running():
        return None
    return read_record(slot.folder / "claim.json", _Claim) or _Claim()


def _files(folder: Path) -> Iterator[tuple[Path, stat_result]]:
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file():
                yield path, path.stat()
