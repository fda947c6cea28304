"""This module gets a blob's chunks from several peers at once, and leaves the rest to the site."""

import asyncio
import heapq
import itertools
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from uuid import UUID

from barnraise.peers.link import Link
from barnraise.peers.mesh import Mesh
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.messages import Blob
from barnraise.protocol.peers import Chunk, LinkMessage, Sources, Want

_PEERS_AT_ONCE, _LANES = 4, 3
_AHEAD_BYTES = 2**26
"""At most this many bytes of chunks wait in memory for an earlier chunk."""
_DIAL_SECONDS, _FIRST_DIAL_SECONDS = 4.0, 30.0
_CHUNK_SECONDS, _SLOWEST_BYTES_PER_SECOND = 6.0, 200_000
_SHUNNED_SECONDS = 600.0

logger = logging.getLogger(__name__)


class Fetcher:
    def __init__(self, mesh: Mesh, own_bytes_per_second: Callable[[], float]) -> None:
        """`own_bytes_per_second` gives the volunteer's limit on downloads, or 0 for none.

        A peer is not to blame for slowness that this limit causes.
        """
        self._mesh, self._own_bytes_per_second = mesh, own_bytes_per_second
        self._shunned_until: dict[UUID, float] = {}
        self._wanted: dict[tuple[Link, int], asyncio.Future[bytes]] = {}
        self._ids = itertools.count()
        mesh.listeners.append(self._hear)

    async def fetch(self, run: int, blob: Blob, sources: Sources, draft: Path) -> None:
        """Add checked chunks to the end of `draft`, for as long as any peer gives them."""
        if len(sources.chunks) != math.ceil(blob.size / sources.chunk_bytes):
            return
        now = time.monotonic()
        peers = [peer for peer in sources.peers if self._shunned_until.get(peer, 0) < now]
        peers.sort(key=lambda peer: (not self._mesh.standing(run, peer), random.random()))
        with draft.open("ab") as file:
            download = _Download(blob, sources, file, now + self._dial_seconds(blob))
            places = asyncio.Semaphore(min(_PEERS_AT_ONCE, download.chunks_left))
            drawing = [self._draw_on(run, peer, download, places) for peer in peers]
            await download.until_done(asyncio.gather(*drawing))

    def _dial_seconds(self, blob: Blob) -> float:
        """Return how long a download waits for links to peers.

        A round must not wait long for a small patch, and a large model is worth waiting for. So are
        a device's first links, which are slow to make when many devices join together.
        """
        is_new = not (self._mesh.links or self._shunned_until)
        return max(_FIRST_DIAL_SECONDS if is_new else _DIAL_SECONDS, blob.size / 10**7)

    async def _draw_on(
        self, run: int, peer: UUID, download: "_Download", places: asyncio.Semaphore
    ) -> None:
        async with places:
            dialling = self._mesh.spawn(self._dial(run, peer))
            with suppress(TimeoutError):
                link = await asyncio.wait_for(asyncio.shield(dialling), download.dial_seconds)
                if link:
                    await asyncio.gather(*(self._lane(link, download) for _ in range(_LANES)))

    async def _dial(self, run: int, peer: UUID) -> Link | None:
        if not (link := await self._mesh.link(run, peer)):
            self._shunned_until[peer] = time.monotonic() + _SHUNNED_SECONDS
        return link

    async def _lane(self, link: Link, download: "_Download") -> None:
        while (index := await download.take()) is not None:
            if self._shunned_until.get(link.peer, 0) > time.monotonic():
                download.give(index, b"")
                return
            want, chunk = download.want(index, next(self._ids)), b""
            try:
                chunk = await self._ask(link, want)
            except TimeoutError:
                self._drop(link, "is slow", _SHUNNED_SECONDS)
            except ConnectionError:
                pass
            if not download.give(index, chunk):
                if chunk:
                    self._drop(link, "sent a bad chunk", math.inf)
                return

    async def _ask(self, link: Link, want: Want) -> bytes:
        own = (self._own_bytes_per_second() or math.inf) / (2 * _PEERS_AT_ONCE)
        seconds = _CHUNK_SECONDS + _LANES * want.size / min(_SLOWEST_BYTES_PER_SECOND, own)
        self._wanted[link, want.id] = answer = asyncio.get_running_loop().create_future()
        closing = asyncio.ensure_future(link.closed.wait())
        try:
            async with asyncio.timeout(seconds):
                await link.send(want)
                await asyncio.wait([answer, closing], return_when=asyncio.FIRST_COMPLETED)
            return answer.result() if answer.done() else b""
        finally:
            closing.cancel()
            del self._wanted[link, want.id]

    async def _hear(self, link: Link, message: LinkMessage, body: bytes) -> None:
        answer = self._wanted.get((link, message.id)) if isinstance(message, Chunk) else None
        if answer and not answer.done():
            answer.set_result(body)

    def _drop(self, link: Link, why: str, seconds: float) -> None:
        """Stop asking a peer for chunks for `seconds`.

        The link stays, as a pipeline may need it.
        """
        logger.info("Peer %s %s, and is dropped", link.peer, why)
        until = max(self._shunned_until.get(link.peer, 0), time.monotonic() + seconds)
        self._shunned_until[link.peer] = until


class _Download:
    """A download writes its chunks in order.

    So the site, or a peer's request, can pick up anywhere.
    """

    def __init__(self, blob: Blob, sources: Sources, file: BinaryIO, dial_until: float) -> None:
        self._blob, self._sources, self._file = blob, sources, file
        self._written = min(file.tell(), blob.size) // sources.chunk_bytes
        file.truncate(self._written * sources.chunk_bytes)
        self._open = list(range(self._written, len(sources.chunks)))
        self._arrived: dict[int, bytes] = {}
        self._changed, self._done = asyncio.Event(), asyncio.Event()
        self._dial_until = dial_until
        if not self._open:
            self._done.set()

    @property
    def chunks_left(self) -> int:
        return len(self._sources.chunks) - self._written

    @property
    def dial_seconds(self) -> float:
        return max(self._dial_until - time.monotonic(), 0.05)

    async def until_done(self, drawing: Awaitable[object]) -> None:
        tasks = asyncio.ensure_future(drawing), asyncio.ensure_future(self._done.wait())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        if isinstance(outcomes[0], Exception):
            raise outcomes[0]

    async def take(self) -> int | None:
        ahead = _AHEAD_BYTES // self._sources.chunk_bytes
        while self.chunks_left:
            if self._open and self._open[0] < self._written + ahead:
                return heapq.heappop(self._open)
            self._changed.clear()
            await self._changed.wait()
        return None

    def want(self, index: int, want_id: int) -> Want:
        offset = index * self._sources.chunk_bytes
        size = min(self._sources.chunk_bytes, self._blob.size - offset)
        return Want(id=want_id, hash=self._blob.hash, offset=offset, size=size)

    def give(self, index: int, chunk: bytes) -> bool:
        """Accept a chunk, and return whether it is the right one.

        If it is not, another lane asks for it.
        """
        self._changed.set()
        if blob_of(chunk).hash != self._sources.chunks[index]:
            heapq.heappush(self._open, index)
            return False
        self._arrived[index] = chunk
        while self._written in self._arrived:
            self._file.write(self._arrived.pop(self._written))
            self._written += 1
        self._file.flush()
        if not self.chunks_left:
            self._done.set()
        return True
