"""The channel layer of a site that is one process."""

import asyncio
import time
from typing import Any

from channels.layers import InMemoryChannelLayer

_CLEAN_EVERY_SECONDS = 5


class InProcessLayer(InMemoryChannelLayer):
    """Channels' in-memory layer, with a way to send to it from other threads."""

    _loop: asyncio.AbstractEventLoop | None = None
    _cleaned_at = 0.0

    def __init__(self) -> None:
        # Members leave when their socket closes, and cannot outlive this process.
        super().__init__(group_expiry=10**9)

    async def group_add(self, group: str, channel: str) -> None:
        self._loop = asyncio.get_running_loop()
        await super().group_add(group, channel)

    def post(self, group: str, message: dict[str, Any]) -> None:
        """`group_send` from any thread, without waiting. The queues belong to one loop."""
        if self._loop and not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self.group_send(group, message), self._loop)

    def _clean_expired(self) -> None:
        # The base class walks every channel for every message.
        if time.monotonic() - self._cleaned_at > _CLEAN_EVERY_SECONDS:
            self._cleaned_at = time.monotonic()
            super()._clean_expired()  # type: ignore[misc]
