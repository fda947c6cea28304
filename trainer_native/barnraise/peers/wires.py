"""A wire carries ordered bytes between two devices, over a WebRTC data channel or over TLS."""

import asyncio
from typing import Protocol

from aiortc import RTCDataChannel

from barnraise.protocol.peers import MAX_BODY_BYTES, WIRE_PIECE_BYTES

_HIGH_WATER_BYTES, _LOW_WATER_BYTES = 2**18, 2**16
_MOST_UNREAD_BYTES = 4 * MAX_BODY_BYTES


class Wire(Protocol):
    @property
    def reader(self) -> asyncio.StreamReader: ...

    async def write(self, content: bytes) -> None:
        """Write bytes, and wait while the other end is not keeping up.

        Raise ConnectionError once the wire is closed.
        """

    def close(self) -> None: ...


class StreamWire:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self._writer = reader, writer

    async def write(self, content: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(content)
        await self._writer.drain()

    def close(self) -> None:
        self._writer.transport.abort()


class ChannelWire:
    def __init__(self, channel: RTCDataChannel) -> None:
        self.reader, self._channel = _CountingReader(), channel
        self.opened, self._room = asyncio.Event(), asyncio.Event()
        self._closed = False
        channel.bufferedAmountLowThreshold = _LOW_WATER_BYTES
        channel.on("open", self.opened.set)
        channel.on("bufferedamountlow", self._room.set)
        channel.on("message", self._take)
        channel.on("close", self.close)

    async def write(self, content: bytes) -> None:
        for start in range(0, len(content), WIRE_PIECE_BYTES):
            while not self._closed and self._channel.bufferedAmount > _HIGH_WATER_BYTES:
                self._room.clear()
                await self._room.wait()
            if self._closed or self._channel.readyState != "open":
                raise ConnectionResetError
            self._channel.send(content[start : start + WIRE_PIECE_BYTES])

    def close(self) -> None:
        self._closed = True
        self.reader.feed_eof()
        self.opened.set()
        self._room.set()

    def _take(self, piece: bytes | str) -> None:
        # A data channel cannot be paused, so a peer that floods one is cut off.
        if isinstance(piece, str) or self.reader.unread_bytes > _MOST_UNREAD_BYTES:
            self.close()
        elif not self._closed:
            self.reader.unread_bytes += len(piece)
            self.reader.feed_data(piece)


class _CountingReader(asyncio.StreamReader):
    unread_bytes = 0

    async def read(self, n: int = -1) -> bytes:
        content = await super().read(n)
        self.unread_bytes -= len(content)
        return content
