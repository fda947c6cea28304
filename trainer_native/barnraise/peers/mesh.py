"""A mesh holds a device's links, and sets them up through the site's socket."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from barnraise.peers import rtc
from barnraise.peers.handshake import greet
from barnraise.peers.link import Deliver, Link, Toll
from barnraise.peers.shortcuts import Door
from barnraise.protocol.peers import IceServer, LinkMessage, Signal

MAX_LINKS = 48
_SETUP_SECONDS, _RING_SECONDS = 20.0, 10.0
_LOOK_SECONDS, _IDLE_SECONDS = 120.0, 600.0

logger = logging.getLogger(__name__)


class Mesh:
    def __init__(
        self, signal: Callable[[Signal], None], toll: Toll, relay_only: bool, on_loopback: bool
    ) -> None:
        self._signal, self._toll = signal, toll
        self._relay_only, self._on_loopback = relay_only, on_loopback
        self._door = Door("127.0.0.1" if on_loopback else "0.0.0.0")
        self.links: list[Link] = []
        self.listeners: list[Deliver] = []
        self._dialling: dict[tuple[int, UUID], asyncio.Task[Link | None]] = {}
        self._replies: dict[tuple[UUID, UUID], asyncio.Queue[Signal]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._connections = 0
        self._lacks_udp_until = 0.0

    async def open(self) -> None:
        if self._on_loopback:
            rtc.keep_to_loopback()
        if not self._relay_only:
            await self._door.open()

    async def close(self) -> None:
        self._door.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Start a task that is cancelled when the mesh closes."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def hear(self, signal: Signal) -> None:
        if signal.kind == "offer":
            self.spawn(self._answer(signal))
        elif replies := self._replies.get((signal.peer, signal.session)):
            replies.put_nowait(signal)

    def standing(self, run: int, peer: UUID) -> Link | None:
        found = (link for link in self.links if (link.run, link.peer) == (run, peer))
        return next((link for link in found if not link.closed.is_set()), None)

    async def link(self, run: int, peer: UUID) -> Link | None:
        """Return a link to the peer, or None if it cannot be reached.

        Dialling goes on, even if nobody waits for it.
        """
        if link := self.standing(run, peer):
            return link
        if not (dialling := self._dialling.get(key := (run, peer))):
            dialling = self._dialling[key] = self.spawn(self._dial(run, peer))
            dialling.add_done_callback(lambda _: self._dialling.pop(key))
        return await asyncio.shield(dialling) or self.standing(run, peer)

    async def _dial(self, run: int, peer: UUID) -> Link | None:
        call = Signal(kind="call", run=run, peer=peer, session=uuid.uuid4())
        with self._exchange(call) as replies:
            ring = await self._ask(call, replies)
            if not ring or ring.kind != "ring":
                return None

            async def negotiate(connection: rtc.Connection, sdp: str) -> None:
                self._signal(call.model_copy(update={"kind": "offer", "sdp": sdp}))
                if (answer := await replies.get()).kind != "answer":
                    raise ConnectionRefusedError("The peer refused.")
                await connection.accept(answer.sdp)

            return await self._set_up(ring, rtc.Connection.offer, negotiate)

    async def _answer(self, offer: Signal) -> None:
        reply = offer.model_copy(update={"kind": "refusal", "sdp": "", "servers": []})

        async def negotiate(connection: rtc.Connection, sdp: str) -> None:
            self._signal(reply.model_copy(update={"kind": "answer", "sdp": sdp}))

        if not await self._set_up(offer, lambda own: own.answer(offer.sdp), negotiate):
            self._signal(reply)

    async def _set_up(
        self,
        signal: Signal,
        describe: Callable[[rtc.Connection], Coroutine[Any, Any, str]],
        negotiate: Callable[[rtc.Connection, str], Coroutine[Any, Any, None]],
    ) -> Link | None:
        if self._connections >= MAX_LINKS:
            return None
        self._connections += 1
        connection, link, by_udp = self._connection(signal.servers), None, not self._lacks_udp
        try:
            async with asyncio.timeout(_SETUP_SECONDS + _RING_SECONDS * bool(signal.servers)):
                sdp = await describe(connection)
                if by_udp and _is_blocked(signal.servers, sdp):
                    self._lacks_udp_until = time.monotonic() + _IDLE_SECONDS
                    await connection.close()
                    sdp = await describe(connection := self._connection(signal.servers))
                await negotiate(connection, sdp)
                greeted = Link(signal.run, signal.peer, connection.wire, self._toll)
                await greet(greeted, connection, self._door, is_caller=signal.kind == "ring")
            self.links.append(link := greeted)
            logger.info("Linked to %s: %s", signal.peer, link.way)
        except (OSError, ValueError) as error:
            logger.info("No link to %s: %r", signal.peer, error)
        finally:
            self.spawn(self._keep(link, connection))
        return link

    @property
    def _lacks_udp(self) -> bool:
        return time.monotonic() < self._lacks_udp_until

    def _connection(self, servers: list[IceServer]) -> rtc.Connection:
        if self._lacks_udp:  # aiortc uses only the first relay that it is given.
            servers = [
                server.model_copy(update={"urls": [url for url in server.urls if _is_tcp(url)]})
                for server in servers
            ]
        return rtc.Connection(servers, self._relay_only, self._on_loopback)

    async def _keep(self, link: Link | None, connection: rtc.Connection) -> None:
        try:
            if link:
                looking = asyncio.create_task(self._look_after(link))
                try:
                    await link.serve(self._deliver)
                finally:
                    looking.cancel()
                    self.links.remove(link)
        finally:
            self._connections -= 1
            await connection.close()

    async def _look_after(self, link: Link) -> None:
        """Close a link when it has no use, or when either device has left the run."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            call = Signal(kind="call", run=link.run, peer=link.peer, session=uuid.uuid4())
            with self._exchange(call) as replies:
                reply = await self._ask(call, replies)
            if (reply and reply.kind != "ring") or time.monotonic() > link.used_at + _IDLE_SECONDS:
                link.close()

    async def _deliver(self, link: Link, message: LinkMessage, body: bytes) -> None:
        for listener in self.listeners:
            await listener(link, message, body)

    async def _ask(self, call: Signal, replies: asyncio.Queue[Signal]) -> Signal | None:
        self._signal(call)
        with suppress(TimeoutError):
            return await asyncio.wait_for(replies.get(), _RING_SECONDS)
        return None

    @contextmanager
    def _exchange(self, call: Signal) -> Iterator[asyncio.Queue[Signal]]:
        self._replies[call.peer, call.session] = replies = asyncio.Queue[Signal]()
        try:
            yield replies
        finally:
            del self._replies[call.peer, call.session]


def _is_blocked(servers: list[IceServer], sdp: str) -> bool:
    """Return whether the relay gave no address over UDP, and could be asked over TCP."""
    return any(_is_tcp(url) for server in servers for url in server.urls) and "typ relay" not in sdp


def _is_tcp(url: str) -> bool:
    return url.startswith("turns:") or url.endswith("transport=tcp")
