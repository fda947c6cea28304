"""What all our sockets share."""

from contextlib import suppress
from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer


class Consumer(AsyncWebsocketConsumer):
    """Drops what can no longer be sent, and so lives to hear of the disconnection and clean up.

    News can arrive between a socket's closing and that event. The server then raises OSError if
    the other end closed it, and RuntimeError if we did.
    """

    async def send(self, *arguments: Any, **options: Any) -> None:
        with suppress(OSError, RuntimeError):
            await super().send(*arguments, **options)

    async def close(self, code: int | bool | None = None, reason: str | None = None) -> None:
        with suppress(OSError, RuntimeError):
            await super().close(code, reason)

    async def join(self, *groups: str) -> None:
        """Channels leaves `self.groups` when the socket closes."""
        self.groups = list(groups)
        for group in groups:
            await self.channel_layer.group_add(group, self.channel_name)
