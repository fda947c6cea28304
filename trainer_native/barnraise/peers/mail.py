"""This module carries envelopes between a stage's process and the other stages' devices."""

import asyncio
import hmac
import secrets
from collections import defaultdict
from contextlib import suppress
from uuid import UUID

from barnraise.peers.link import Link
from barnraise.peers.mesh import Mesh
from barnraise.protocol.hatch import ENVELOPE_PART_BYTES, Hatch, Slip
from barnraise.protocol.packets import LENGTHS, lengths_in, pack
from barnraise.protocol.peers import Gone, LinkMessage, Mail


class MailRoom:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._secret = mesh, secrets.token_hex(16)
        self._server: asyncio.Server | None = None
        self._stage: _Stage | None = None
        self._run = 0
        mesh.listeners.append(self._hear)

    async def open(self, run: int) -> Hatch:
        """Return a local port and its secret, for a process about to take a stage of `run`."""
        self._run = run
        self._server = self._server or await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return Hatch(port=self._server.sockets[0].getsockname()[1], secret=self._secret)

    def close(self) -> None:
        if self._server:
            self._server.close()
        if self._stage:
            self._stage.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        stage = _Stage(self._mesh, self._run, writer)
        try:
            with suppress(OSError, EOFError):
                secret = await reader.readexactly(len(self._secret))
                if hmac.compare_digest(secret, self._secret.encode()):
                    if self._stage:
                        self._stage.close()
                    self._stage = stage
                    await stage.serve(reader)
        finally:
            stage.close()
            if self._stage is stage:
                self._stage = None
                for link in self._mesh.links:
                    self._mesh.spawn(_tell_gone(link))

    async def _hear(self, link: Link, message: LinkMessage, body: bytes) -> None:
        stage = self._stage if self._stage and self._stage.run == link.run else None
        if isinstance(message, Gone) and stage:
            stage.lose(link.peer)
        elif isinstance(message, Mail) and stage:
            await stage.hand_over(Slip(kind="mail", peer=link.peer, more=message.more), body)
        elif isinstance(message, Mail) and not message.more:
            await _tell_gone(link)


class _Stage:
    def __init__(self, mesh: Mesh, run: int, writer: asyncio.StreamWriter) -> None:
        self.run, self._mesh, self._writer = run, mesh, writer
        # A queue for each peer, so that a slow one holds up no other. A step's envelopes bound it.
        self._queues = defaultdict[UUID, asyncio.Queue[tuple[Mail, bytes]]](asyncio.Queue)
        self._carriers: dict[UUID, asyncio.Task[None]] = {}
        self._topics = defaultdict[UUID, list[UUID | None]](list)

    async def serve(self, reader: asyncio.StreamReader) -> None:
        while True:
            lengths = lengths_in(await reader.readexactly(LENGTHS.size), ENVELOPE_PART_BYTES)
            header, body = [await reader.readexactly(length) for length in lengths]
            slip = Slip.model_validate_json(header)
            if slip.kind == "mail":
                self._queues[slip.peer].put_nowait((Mail(more=slip.more), body))
            else:
                self._topics[slip.peer] = [*self._topics[slip.peer][-100:], slip.topic]
            if slip.peer not in self._carriers:
                self._carriers[slip.peer] = self._mesh.spawn(self._carry(slip.peer))

    async def hand_over(self, slip: Slip, body: bytes) -> None:
        with suppress(OSError):
            self._writer.write(pack(slip, body))
            await self._writer.drain()

    def lose(self, peer: UUID) -> None:
        if carrier := self._carriers.pop(peer, None):
            carrier.cancel()
        self._queues.pop(peer, None)
        for topic in self._topics.pop(peer, []):
            self._writer.write(pack(Slip(kind="down", peer=peer, topic=topic)))

    def close(self) -> None:
        for carrier in self._carriers.values():
            carrier.cancel()
        self._writer.close()

    async def _carry(self, peer: UUID) -> None:
        if link := await self._mesh.link(self.run, peer):
            sending = asyncio.create_task(_send_all(link, self._queues[peer]))
            try:
                await link.closed.wait()
            finally:
                sending.cancel()
        del self._carriers[peer]
        self.lose(peer)


async def _send_all(link: Link, queue: asyncio.Queue[tuple[Mail, bytes]]) -> None:
    with suppress(ConnectionError):
        while True:
            await link.send(*await queue.get())


async def _tell_gone(link: Link) -> None:
    with suppress(ConnectionError):
        await link.send(Gone())
