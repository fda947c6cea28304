"""A zip file that is written as it is sent."""

import io
import zipfile
from collections.abc import AsyncIterator, Sequence
from typing import Any

from barnraise.protocol.resources import FileInfo
from barnraise_web.infra.blobs import Store


class _Outbox(io.RawIOBase):
    """Cannot seek, which makes `zipfile` put each size and checksum after its data."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: Any, /) -> int:
        self._pieces.append(bytes(piece))
        return len(piece)

    def take(self) -> bytes:
        taken, self._pieces = b"".join(self._pieces), []
        return taken


async def zipped(store: Store, files: Sequence[FileInfo]) -> AsyncIterator[bytes]:
    outbox = _Outbox()
    # Weights hardly compress. Deflate's framing is for readers that must find an entry's end.
    with zipfile.ZipFile(outbox, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        for file in files:
            large = file.size > zipfile.ZIP64_LIMIT // 2
            with archive.open(file.name, "w", force_zip64=large) as entry:
                async for chunk in store.stream(file.hash):
                    entry.write(chunk)
                    yield outbox.take()
    yield outbox.take()
