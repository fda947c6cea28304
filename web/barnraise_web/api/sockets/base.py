"""This module holds the base class of all the site's sockets."""

from abc import abstractmethod
from contextlib import suppress
from typing import Any

from channels.consumer import get_handler_name
from channels.generic.websocket import AsyncWebsocketConsumer

from barnraise_web.infra.layer import EVERY_SOCKET


class Consumer(AsyncWebsocketConsumer):
    """A consumer drops what it can no longer send, so it lives to clean up on disconnection.

    News can arrive between a socket's closing and the event that reports it. The server then raises
    OSError if the other end closed the socket, and RuntimeError if the site did.
    """

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:  # Channels leaves the groups only if no handler has raised.
            for group in self.groups or ():
                await self.channel_layer.group_discard(group, self.channel_name)

    async def dispatch(self, message: Any) -> None:
        """Call the message's handler directly.

        Channels' own method first visits a thread, to close database connections that these sockets
        never leave open.
        """
        await getattr(self, get_handler_name(message))(message)

    async def send(self, *arguments: Any, **options: Any) -> None:
        with suppress(OSError, RuntimeError):
            await super().send(*arguments, **options)

    async def close(self, code: int | bool | None = None, reason: str | None = None) -> None:
        with suppress(OSError, RuntimeError):
            await super().close(code, reason)

    async def join(self, *groups: str) -> None:
        self.groups = [EVERY_SOCKET, *groups]
        for group in self.groups:
            await self.channel_layer.group_add(group, self.channel_name)

    @abstractmethod
    async def missed(self, event: dict[str, Any]) -> None:
        """Make up for whatever news was lost while Redis was away."""
