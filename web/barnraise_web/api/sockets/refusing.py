"""This module turns sockets away while the site is overloaded, or lacks a service."""

from contextlib import suppress
from http import HTTPStatus
from typing import Any

from barnraise_web.infra import outages
from barnraise_web.infra.admission import NoRoomError

_TRY_AGAIN_LATER = 1013


class Refusing:
    def __init__(self, inner: Any) -> None:
        self.inner = inner

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        answered = False

        async def noting(event: Any) -> None:
            nonlocal answered
            answered = True
            await send(event)

        try:
            await self.inner(scope, receive, noting)
        except Exception as error:
            crowded = isinstance(error, NoRoomError)
            if not (cause := "too many open at once" if crowded else outages.outage_behind(error)):
                raise
            outages.note(f"The site is turning sockets away: {cause}", error)
            with suppress(OSError, RuntimeError):  # It has closed already.
                if answered or "websocket.http.response" not in scope.get("extensions", ()):
                    await send({"type": "websocket.close", "code": _TRY_AGAIN_LATER})
                else:
                    await _deny(send)


async def _deny(send: Any) -> None:
    headers = [(b"retry-after", b"%d" % outages.retry_seconds())]
    status = HTTPStatus.SERVICE_UNAVAILABLE.value
    await send({"type": "websocket.http.response.start", "status": status, "headers": headers})
    await send({"type": "websocket.http.response.body", "body": b""})
