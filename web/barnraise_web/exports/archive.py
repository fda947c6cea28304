"""This module streams a zip file, which is written as it is sent.

The file's bytes are the same each time, so a download can resume.
"""

import hashlib
import io
import zipfile
from collections.abc import AsyncIterator, Mapping
from typing import IO, Any

from barnraise_web.infra.downloads import Content


class _Outbox(io.RawIOBase):
    """An outbox holds what `zipfile` has written until it is sent.

    An outbox cannot seek, which makes `zipfile` put each size and checksum after its data.
    """

    def __init__(self) -> None:
        self.position = 0
        self._pieces: list[bytes] = []

    def write(self, piece: Any, /) -> int:
        self._pieces.append(bytes(piece))
        self.position += len(piece)
        return len(piece)

    def tell(self) -> int:
        return self.position

    def take(self, start: int) -> bytes:
        """Return the bytes written since the last call, without any before offset `start`."""
        taken, self._pieces = b"".join(self._pieces), []
        return taken[max(start - self.position + len(taken), 0) :]


def zipped(files: Mapping[str, Content]) -> Content:
    async def read_from(start: int) -> AsyncIterator[bytes]:
        outbox = _Outbox()
        with zipfile.ZipFile(outbox, "w") as archive:
            for name, content in files.items():
                with _open(archive, name, content) as entry:
                    async for chunk in content.read_from(0):  # All of it, for the checksum.
                        entry.write(chunk)
                        yield outbox.take(start)
        yield outbox.take(start)

    listing = repr([(name, content.tag) for name, content in files.items()])
    store = next((content.store for content in files.values() if content.store), None)
    return Content(hashlib.sha256(listing.encode()).hexdigest(), _size(files), read_from, store)


def _size(files: Mapping[str, Content]) -> int:
    """Return the zip file's size in bytes, by writing everything but the files' data."""
    outbox = _Outbox()
    with zipfile.ZipFile(outbox, "w") as archive:
        for name, content in files.items():
            with _open(archive, name, content):
                outbox.position += content.size
            entry = archive.getinfo(name)
            entry.file_size = entry.compress_size = content.size
    return outbox.position


def _open(archive: zipfile.ZipFile, name: str, content: Content) -> IO[bytes]:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o644 << 16
    return archive.open(entry, "w", force_zip64=content.size > zipfile.ZIP64_LIMIT // 2)
