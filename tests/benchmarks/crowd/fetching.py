"""This module makes HTTP requests to loopback, at a small part of what httpx would cost."""

import asyncio
from dataclasses import dataclass, field

import httptools

from barnraise.client.transport import PATIENCE_SECONDS

_KEEP_SECONDS = 3
"""An idle connection is kept for less time than the site keeps it."""


@dataclass
class Response:
    status: int = 0
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    complete: bool = False

    def on_header(self, name, value):
        self.headers[name.decode().lower()] = value.decode()

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        self.complete = True


class Connections:
    """A device uses its connections again while they are fresh, as an agent does."""

    def __init__(self):
        self._idle = {}

    async def fetch(self, port, method, target, headers, body=b""):
        """Return the response, or raise OSError unless all of it comes."""
        headers = headers | {"Host": f"127.0.0.1:{port}", "Content-Length": len(body)}
        lines = [f"{method} {target} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
        parser = httptools.HttpResponseParser(response := Response())
        async with asyncio.timeout(PATIENCE_SECONDS):
            reader, writer = self._take(port) or await asyncio.open_connection("127.0.0.1", port)
            try:
                writer.write("\r\n".join(lines).encode() + body)
                while not response.complete:
                    if not (received := await reader.read(2**16)):
                        raise ConnectionResetError
                    parser.feed_data(received)
            except BaseException:
                writer.close()
                raise
        if response.headers.get("connection") == "close" or port in self._idle:
            writer.close()
        else:
            timer = asyncio.get_running_loop().call_later(_KEEP_SECONDS, self._close, port)
            self._idle[port] = reader, writer, timer
        response.status = parser.get_status_code()
        return response

    def _take(self, port):
        if port not in self._idle:
            return None
        reader, writer, timer = self._idle.pop(port)
        timer.cancel()
        if reader.at_eof():
            writer.close()
            return None
        return reader, writer

    def _close(self, port):
        self._idle.pop(port)[1].close()
