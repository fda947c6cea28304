"""Channel layers, with a way to send to them from any thread and without waiting."""

import asyncio
import logging
import threading
import time
from typing import Any

from channels.layers import InMemoryChannelLayer
from channels_redis.pubsub import RedisPubSubChannelLayer
from redis import RedisError

_CLEAN_EVERY_SECONDS = 5

logger = logging.getLogger(__name__)


class InProcessLayer(InMemoryChannelLayer):
    """For a site that is one process."""

    _loop: asyncio.AbstractEventLoop | None = None
    _cleaned_at = 0.0

    def __init__(self) -> None:
        # Members leave when their socket closes, and cannot outlive this process.
        super().__init__(group_expiry=10**9)

    async def group_add(self, group: str, channel: str) -> None:
        self._loop = asyncio.get_running_loop()
        await super().group_add(group, channel)

    def post(self, group: str, message: dict[str, Any]) -> None:
        """The queues belong to one loop."""
        if self._loop and not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self.group_send(group, message), self._loop)

    def _clean_expired(self) -> None:
        # The base class walks every channel for every message.
        if time.monotonic() - self._cleaned_at > _CLEAN_EVERY_SECONDS:
            self._cleaned_at = time.monotonic()
            super()._clean_expired()  # type: ignore[misc]


class RedisLayer(RedisPubSubChannelLayer):  # type: ignore[misc]
    """It sends on a thread of its own. `async_to_sync` would connect anew for each message."""

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        self._sender = asyncio.new_event_loop()
        self._in_turn = asyncio.Lock()
        self._lost_at = 0.0
        threading.Thread(target=self._sender.run_forever, name="events", daemon=True).start()

    def post(self, group: str, message: dict[str, Any]) -> None:
        asyncio.run_coroutine_threadsafe(self._send(group, message, time.monotonic()), self._sender)

    async def _send(self, group: str, message: dict[str, Any], posted_at: float) -> None:
        async with self._in_turn:
            if posted_at < self._lost_at:  # Or they would pile up while Redis is away.
                return
            try:
                await self.group_send(group, message)
            except (RedisError, OSError) as error:
                self._lost_at = time.monotonic()
                logger.warning("Sockets will miss some news: %s", error)
