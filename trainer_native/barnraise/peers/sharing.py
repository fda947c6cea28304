"""This module gives peers chunks, but only of blobs that the tracker lets their run share."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from barnraise.peers.link import Link
from barnraise.peers.mesh import Mesh
from barnraise.protocol.peers import Chunk, LinkMessage, Want

_MOST_WANTS = 8
"""A link may have at most this many requests for chunks open at a time."""
_MOST_OFFERED = 2_000
_WAIT_SECONDS, _LOOK_SECONDS = 4.0, 0.01
"""A request waits this long, looking this often, for a chunk that this device is about to have."""


def draft_of(path: Path) -> Path:
    """Return the path where a blob grows from its start, until it is whole and checked."""
    return path.with_name(f"{path.name}.part")


class Pantry:
    def __init__(self, mesh: Mesh, folder: Path, may_give: Callable[[int], bool]) -> None:
        """`may_give` says whether the volunteer's limits leave room for so many bytes."""
        self._mesh, self._folder, self._may_give = mesh, folder, may_give
        self._offered: dict[tuple[int, str], None] = {}
        self._wants = Counter[Link]()
        self.coming: set[str] = set()
        mesh.listeners.append(self._hear)

    def offer(self, run: int, blob_hash: str) -> None:
        self._offered[run, blob_hash] = None
        if len(self._offered) > _MOST_OFFERED:
            del self._offered[next(iter(self._offered))]

    async def _hear(self, link: Link, message: LinkMessage, body: bytes) -> None:
        if isinstance(message, Want):
            if self._wants[link] >= _MOST_WANTS:
                link.close()
            else:
                self._wants[link] += 1
                self._mesh.spawn(self._give(link, message))

    async def _give(self, link: Link, want: Want) -> None:
        try:
            chunk = await self._chunk_for(link.run, want)
            with suppress(ConnectionError):
                await link.send(Chunk(id=want.id), chunk)
        finally:
            self._wants -= Counter([link])

    async def _chunk_for(self, run: int, want: Want) -> bytes:
        deadline = time.monotonic() + _WAIT_SECONDS
        while self._may_give(want.size) and time.monotonic() < deadline:
            coming = want.hash in self.coming
            # The tracker may tell another device of this one before it has answered this one.
            if (run, want.hash) in self._offered and (chunk := self._read(want)):
                return chunk
            if not coming:
                break
            await asyncio.sleep(_LOOK_SECONDS)
        return b""

    def _read(self, want: Want) -> bytes | None:
        whole = self._folder / want.hash
        for path in (draft_of(whole), whole):  # In this order, as one becomes the other.
            with suppress(OSError), path.open("rb") as file:
                if file.seek(0, 2) >= want.offset + want.size:
                    file.seek(want.offset)
                    return file.read(want.size)
        return None
