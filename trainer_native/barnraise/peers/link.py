"""A link carries packets between two devices of one run, and measures its own delay and rate."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol
from uuid import UUID

from pydantic import ValidationError

from barnraise.peers.wires import Wire
from barnraise.protocol import peers
from barnraise.protocol.packets import LENGTHS, lengths_in, pack

SILENCE_SECONDS = 6
"""A peer that says nothing for this long, not even a pong, counts as gone."""
_PIECE_BYTES = 2**16
_LEAST_TIMED_BYTES, _PROBE_BYTES = 2**16, 2**18
_SMOOTHING = 0.3
_MOST_PONGS = 4


class Toll(Protocol):
    """A toll applies a volunteer's limits on traffic.

    Each method counts the bytes, and returns the seconds to wait.
    """

    def for_sending(self, count: int) -> float: ...
    def for_receiving(self, count: int) -> float: ...


Deliver = Callable[["Link", peers.LinkMessage, bytes], Awaitable[None]]


class Link:
    def __init__(self, run: int, peer: UUID, wire: Wire, toll: Toll) -> None:
        self.run, self.peer, self.wire, self._toll = run, peer, wire, toll
        self.way = "direct"
        """A link's way is `direct`, `relay` or `shortcut`."""
        self.round_trip_seconds: float | None = None
        self.bytes_per_second: float | None = None
        """This rate is measured on the traffic towards this device."""
        self.used_at = time.monotonic()
        self.closed = asyncio.Event()
        self._sending, self._measured = asyncio.Lock(), asyncio.Event()
        self._silent_seconds = 0
        self._pongs: set[asyncio.Task[None]] = set()

    async def send(self, message: peers.LinkMessage, body: bytes = b"") -> None:
        """Send a packet, or raise ConnectionError if the link is closed.

        A packet that is begun goes whole, even if its caller stops waiting.
        """
        if not isinstance(message, peers.Ping | peers.Pong):
            self.used_at = time.monotonic()
        await asyncio.shield(self._write(pack(message, body)))
        if self.closed.is_set():
            raise ConnectionResetError

    async def receive(self) -> tuple[peers.LinkMessage | None, bytes]:
        """Return the next message and its body.

        The message is None if only a newer peer knows its kind.
        """
        header_bytes, body_bytes = lengths_in(await self._read(LENGTHS.size), peers.MAX_BODY_BYTES)
        header, began_at = await self._read(header_bytes), time.perf_counter()
        body = await self._read(body_bytes)
        if body_bytes >= _LEAST_TIMED_BYTES:
            seconds = _smoothed(
                self.bytes_per_second and 1 / self.bytes_per_second,
                (time.perf_counter() - began_at) / body_bytes,
            )
            self.bytes_per_second = 1 / max(seconds, 1e-10)
            self._measured.set()
        try:
            return peers.OVER_LINK.validate_json(header), body
        except ValidationError:
            return None, b""

    async def serve(self, deliver: Deliver) -> None:
        """Answer pings and pass other messages to `deliver`, until the link is closed."""
        watching = asyncio.create_task(self._watch())
        try:
            with suppress(OSError):
                while True:
                    await self._take(*await self.receive(), deliver)
        finally:
            watching.cancel()
            self.close()

    async def measure(self) -> None:
        """Measure the link's rate with a probe, if it has carried nothing large yet."""
        if not self.bytes_per_second:
            await self.send(peers.Ping(at=time.perf_counter(), filler_bytes=_PROBE_BYTES))
            await self._measured.wait()

    def close(self) -> None:
        self.closed.set()
        self._measured.set()
        self.wire.close()

    async def _take(self, message: peers.LinkMessage | None, body: bytes, deliver: Deliver) -> None:
        if isinstance(message, peers.Ping):
            # Not awaited: if both ends stopped reading in order to write, neither would go on.
            if len(self._pongs) < _MOST_PONGS:
                pong = pack(peers.Pong(at=message.at), bytes(message.filler_bytes))
                self._pongs.add(task := asyncio.create_task(self._write(pong)))
                task.add_done_callback(self._pongs.discard)
        elif isinstance(message, peers.Pong):
            # The least, since one that has queued behind other traffic says nothing of distance.
            seconds = max(time.perf_counter() - message.at, 0)
            self.round_trip_seconds = min(seconds, self.round_trip_seconds or seconds)
        elif message:
            self.used_at = time.monotonic()
            await deliver(self, message, body)

    async def _watch(self) -> None:
        """Ping the peer each second, and close the link if the peer stays silent.

        The loop counts its own ticks, so that a stall of this process is not held against the peer.
        """
        ping = None
        while self._silent_seconds < SILENCE_SECONDS:
            if not ping or ping.done():
                ping = asyncio.create_task(self._write(pack(peers.Ping(at=time.perf_counter()))))
            await asyncio.sleep(1)
            self._silent_seconds += 1
        self.close()

    async def _write(self, packet: bytes) -> None:
        try:
            async with self._sending:
                for start in range(0, len(packet), _PIECE_BYTES):
                    piece = packet[start : start + _PIECE_BYTES]
                    await self.wire.write(piece)
                    await _rest(self._toll.for_sending(len(piece)))
        except OSError:
            self.close()

    async def _read(self, count: int) -> bytes:
        pieces = []
        while count:
            if not (piece := await self.wire.reader.read(min(count, _PIECE_BYTES))):
                raise ConnectionResetError
            self._silent_seconds, count = 0, count - len(piece)
            pieces.append(piece)
            await _rest(self._toll.for_receiving(len(piece)))
        return b"".join(pieces)


async def _rest(seconds: float) -> None:
    if seconds > 0:
        await asyncio.sleep(seconds)


def _smoothed(previous: float | None, latest: float) -> float:
    return previous + _SMOOTHING * (latest - previous) if previous else latest
