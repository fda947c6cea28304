"""One HTTP request to loopback. httpx would cost the shared processors as much as the site does."""

import asyncio
from dataclasses import dataclass, field

import httptools

from barnraise.client.transport import PATIENCE_SECONDS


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


async def fetch(port, method, target, headers, body=b""):
    """Raises OSError unless a whole answer comes."""
    headers = headers | {"Host": f"127.0.0.1:{port}", "Content-Length": len(body)}
    lines = [f"{method} {target} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
    parser = httptools.HttpResponseParser(response := Response())
    async with asyncio.timeout(PATIENCE_SECONDS):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            writer.write("\r\n".join(lines).encode() + body)
            while not response.complete:
                if not (received := await reader.read(2**16)):
                    raise ConnectionResetError
                parser.feed_data(received)
        finally:
            writer.close()
    response.status = parser.get_status_code()
    return response
