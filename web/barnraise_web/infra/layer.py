"""This module provides channel layers to which any thread can send without waiting."""

import asyncio
import json
import queue
import threading
import time
from typing import Any

import redis
from channels.layers import InMemoryChannelLayer

from barnraise_web.infra import outages

EVERY_SOCKET = "sockets"
"""The sockets in this group are sent `missed` when their process may have lost some news."""
_CLEAN_EVERY_SECONDS = 5
_RETRY_SECONDS = 0.5
_PING_SECONDS, _SILENCE_SECONDS = 5, 15
_FIRST_TRY_SECONDS = 5
_MOST_UNSENT, _MOST_AT_ONCE = 10_000, 500
_STALE_SECONDS = 30


class InProcessLayer(InMemoryChannelLayer):
    """This layer serves a site that is one process."""

    _loop: asyncio.AbstractEventLoop | None = None
    _cleaned_at = 0.0

    def __init__(self) -> None:
        # Members leave when their socket closes, and cannot outlive this process.
        super().__init__(group_expiry=10**9)

    async def group_add(self, group: str, channel: str) -> None:
        self._loop = asyncio.get_running_loop()
        await super().group_add(group, channel)

    def post(self, group: str, message: dict[str, Any]) -> None:
        self._deliver(group, message)

    def _deliver(self, group: str, message: dict[str, Any]) -> None:
        """Deliver a message to a group through the one event loop that owns the queues."""
        if group in self.groups and self._loop and not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self.group_send(group, message), self._loop)

    def _clean_expired(self) -> None:
        # The base class walks every channel for every message.
        if time.monotonic() - self._cleaned_at > _CLEAN_EVERY_SECONDS:
            self._cleaned_at = time.monotonic()
            super()._clean_expired()  # type: ignore[misc]


class RedisLayer(InProcessLayer):
    """This layer keeps groups in each process, and sends every post to all by one Redis channel.

    So sockets open and close without Redis, and there is one subscription to renew when Redis comes
    back. By contrast, channels-redis subscribes for each socket and group, in turn under one lock.
    """

    def __init__(self, url: str, prefix: str) -> None:
        super().__init__()
        self._redis = redis.Redis.from_url(
            url,
            socket_timeout=_SILENCE_SECONDS,
            socket_connect_timeout=_FIRST_TRY_SECONDS,
        )
        self._channel = f"{prefix}:news"
        self._unsent = queue.Queue[tuple[float, str]](_MOST_UNSENT)
        self._tried, self._stopped = threading.Event(), threading.Event()
        self._listener: threading.Thread | None = None
        threading.Thread(target=self._keep_sending, name="news-out", daemon=True).start()

    async def group_add(self, group: str, channel: str) -> None:
        await super().group_add(group, channel)
        if not self._listener:  # A process with no sockets needs none.
            self._listener = threading.Thread(
                target=self._keep_listening, name="news-in", daemon=True
            )
            self._listener.start()
        if not self._tried.is_set():
            await asyncio.to_thread(self._tried.wait, _FIRST_TRY_SECONDS)

    def post(self, group: str, message: dict[str, Any]) -> None:
        try:
            self._unsent.put_nowait((time.monotonic(), json.dumps([group, message])))
        except queue.Full:
            outages.note("Sockets will miss some news, as too much of it waits for Redis")

    async def close(self) -> None:
        """Leave Redis alone from now on."""
        self._stopped.set()

    def _keep_sending(self) -> None:
        while not self._stopped.is_set():
            batch = [self._unsent.get()]
            while len(batch) < _MOST_AT_ONCE and not self._unsent.empty():
                batch.append(self._unsent.get())
            while fresh := [text for at, text in batch if time.monotonic() - at < _STALE_SECONDS]:
                try:
                    self._redis.publish(self._channel, "\n".join(fresh))
                    break
                except (redis.RedisError, OSError) as error:
                    outages.note("News for sockets cannot be sent to Redis", error)
                    time.sleep(_RETRY_SECONDS)

    def _keep_listening(self) -> None:
        while not self._stopped.is_set():
            try:
                self._listen()
            except (redis.RedisError, OSError) as error:
                outages.note("Sockets hear no news until Redis is back", error)
            self._tried.set()
            time.sleep(_RETRY_SECONDS)

    def _listen(self) -> None:
        """Deliver news from Redis until it falls silent, as it does when its machine vanishes."""
        subscription: Any = self._redis.pubsub()
        with subscription:
            subscription.subscribe(self._channel)
            heard_at = time.monotonic()
            while time.monotonic() - heard_at < _SILENCE_SECONDS:
                if not (heard := subscription.get_message(timeout=_PING_SECONDS)):
                    subscription.ping()
                    continue
                heard_at = time.monotonic()
                if heard["type"] == "message":
                    for line in heard["data"].splitlines():
                        self._deliver(*json.loads(line))
                elif heard["type"] == "subscribe":
                    if self._tried.is_set():
                        self._deliver(EVERY_SOCKET, {"type": "missed"})
                    self._tried.set()
