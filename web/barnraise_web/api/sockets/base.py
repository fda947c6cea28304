"""This module holds the base class of all the site's sockets."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from channels.consumer import get_handler_name
from channels.generic.websocket import AsyncWebsocketConsumer

from barnraise_web.infra.layer import EVERY_SOCKET, site_layer


class Consumer(AsyncWebsocketConsumer):
    """A consumer drops what it can no longer send, so it lives to clean up on disconnection.

    News can arrive between a socket's closing and the event that reports it. The server then raises
    OSError if the other end closed the socket, and RuntimeError if the site did.
    """

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        """Handle the socket's events here, and its news in a second task once it has connected.

        Channels' own loop starts a task for each message, and visits a thread to close database
        connections that these sockets never leave open.
        """
        self.scope, self.base_send, self.channel_layer = scope, send, (layer := site_layer())
        self.channel_name = await layer.new_channel()
        try:
            await self.dispatch(await receive())
            async with asyncio.TaskGroup() as tasks:
                news = tasks.create_task(self._follow(partial(layer.receive, self.channel_name)))
                closing = await self._follow(receive)
                news.cancel()
        except ExceptionGroup as errors:  # An outage is known by its own class.
            raise errors.exceptions[0]  # noqa: B904
        finally:
            for group in self.groups or ():
                await layer.group_discard(group, self.channel_name)
            layer.drop_channel(self.channel_name)
        await self.disconnect(closing["code"])

    async def _follow(self, receive: Callable[[], Awaitable[Any]]) -> Any:
        """Handle messages until one says that the socket has closed, and return that one."""
        while (message := await receive())["type"] != "websocket.disconnect":
            await self.dispatch(message)
        return message

    async def dispatch(self, message: Any) -> None:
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
