"""A node runs a device's side of its links on a thread of its own.

Other threads call its methods.
"""

import asyncio
import threading
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar
from uuid import UUID

from barnraise.peers.fetching import Fetcher
from barnraise.peers.link import Toll
from barnraise.peers.mail import MailRoom
from barnraise.peers.mesh import Mesh
from barnraise.peers.sharing import Pantry, draft_of
from barnraise.protocol.errors import UnreachableError
from barnraise.protocol.hatch import Hatch
from barnraise.protocol.messages import Blob
from barnraise.protocol.peers import Signal, Sources
from barnraise.protocol.stages import LinkMeasure

Result = TypeVar("Result")

_LOOK_SECONDS = 0.1
_MEASURING_SECONDS = 45.0
_CLOSING_SECONDS = 2.0


class Limits(Toll, Protocol):
    def may_give(self, count: int) -> bool: ...
    def download_bytes_per_second(self) -> float: ...


class Node:
    def __init__(
        self,
        signal: Callable[[Signal], None],
        limits: Limits,
        folder: Path,
        relay_only: bool,
        on_loopback: bool,
    ) -> None:
        self.relay_only, self._folder = relay_only, folder
        self._loop = asyncio.new_event_loop()
        self._mesh = Mesh(signal, limits, relay_only, on_loopback)
        self.pantry = Pantry(self._mesh, folder, limits.may_give)
        self._fetcher = Fetcher(self._mesh, limits.download_bytes_per_second)
        self._mail = MailRoom(self._mesh)
        self._closed = False
        threading.Thread(target=self._run, name="peers", daemon=True).start()
        self._await(self._mesh.open())

    def hear(self, signal: Signal) -> None:
        with suppress(RuntimeError):  # It has been closed.
            self._loop.call_soon_threadsafe(self._mesh.hear, signal)

    def fetch(self, run: int, blob: Blob, sources: Sources, check: Callable[[], None]) -> None:
        """Download a blob into its draft, as far as peers give it. `check` raises to stop that."""
        draft = draft_of(self._folder / blob.hash)
        self._await(self._fetcher.fetch(run, blob, sources, draft), check)

    def open_hatch(self, run: int) -> Hatch:
        return self._await(self._mail.open(run))

    def measure(
        self, run: int, peers: Collection[UUID], check: Callable[[], None]
    ) -> list[LinkMeasure]:
        async def measure_all() -> list[LinkMeasure]:
            return await asyncio.gather(*(self._measure(run, peer) for peer in peers))

        return self._await(measure_all(), check)

    def close(self) -> None:
        async def close_all() -> None:
            self._mail.close()
            await self._mesh.close()

        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close_all(), self._loop).result(_CLOSING_SECONDS)
        self._closed = True
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _measure(self, run: int, peer: UUID) -> LinkMeasure:
        with suppress(OSError):
            async with asyncio.timeout(_MEASURING_SECONDS):
                if link := await self._mesh.link(run, peer):
                    await link.measure()
                    return LinkMeasure(
                        peer=peer,
                        round_trip_seconds=link.round_trip_seconds or 0,
                        bytes_per_second=link.bytes_per_second or 0,
                    )
        return LinkMeasure(peer=peer, round_trip_seconds=0, bytes_per_second=0)

    def _run(self) -> None:
        try:
            self._loop.run_forever()
        finally:
            for task in (unfinished := asyncio.all_tasks(self._loop)):
                task.cancel()
            if unfinished:
                self._loop.run_until_complete(asyncio.wait(unfinished, timeout=_CLOSING_SECONDS))
            self._loop.close()

    def _await(
        self, work: Coroutine[Any, Any, Result], check: Callable[[], None] = lambda: None
    ) -> Result:
        ended = threading.Event()

        async def noting_its_end() -> Result:
            try:
                return await work
            finally:
                ended.set()

        with suppress(RuntimeError, CancelledError):
            future = asyncio.run_coroutine_threadsafe(noting_its_end(), self._loop)
            try:
                while not self._closed:
                    if ended.wait(_LOOK_SECONDS):
                        return future.result()
                    check()
            finally:
                future.cancel()
                ended.wait(_CLOSING_SECONDS)  # Or it might go on writing to a draft.
        raise UnreachableError("The links to other devices were closed.")
