"""This module provides channel layers to which any thread can send without waiting."""

import asyncio
import itertools
import json
import queue
import threading
import time
from typing import Any

import redis
from channels.layers import BaseChannelLayer, get_channel_layer

from barnraise_web.infra import outages

EVERY_SOCKET = "sockets"
"""The sockets in this group are sent `missed` when their process may have lost some news."""
_RETRY_SECONDS = 0.5
_PING_SECONDS, _SILENCE_SECONDS = 5, 15
_FIRST_TRY_SECONDS = 5
_MOST_UNSENT, _MOST_AT_ONCE = 10_000, 500
_STALE_SECONDS = 30


class _Inbox:
    """An inbox holds one socket's news. It takes a twentieth of the memory of asyncio's queue."""

    __slots__ = ("messages", "reader")

    def __init__(self) -> None:
        self.messages: list[dict[str, Any]] = []
        self.reader: asyncio.Future[None] | None = None


class InProcessLayer(BaseChannelLayer):
    """This layer serves a site that is one process. A channel lasts until `drop_channel`.

    Channels' own layer in memory walks every channel and group for every message, and starts a
    task for each member of a group.
    """

    extensions = ["groups"]

    def __init__(self) -> None:
        super().__init__()
        self.groups: dict[str, set[str]] = {}
        self._inboxes: dict[str, _Inbox] = {}
        self._numbers = itertools.count()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def new_channel(self, prefix: str = "socket") -> str:
        self._loop = asyncio.get_running_loop()
        self._inboxes[channel := f"{prefix}.{next(self._numbers)}"] = _Inbox()
        return channel

    def drop_channel(self, channel: str) -> None:
        del self._inboxes[channel]

    async def receive(self, channel: str) -> dict[str, Any]:
        inbox = self._inboxes[channel]
        while not inbox.messages:
            inbox.reader = asyncio.get_running_loop().create_future()
            await inbox.reader
        return inbox.messages.pop(0)

    async def group_add(self, group: str, channel: str) -> None:
        self.groups.setdefault(group, set()).add(channel)

    async def group_discard(self, group: str, channel: str) -> None:
        if members := self.groups.get(group):
            members.discard(channel)
            if not members:
                del self.groups[group]

    def post(self, group: str, message: dict[str, Any]) -> None:
        """Send a message to a group, whose members share it and must not change it."""
        self._deliver(group, message)

    def _deliver(self, group: str, message: dict[str, Any]) -> None:
        """Deliver a message to a group through the one event loop that owns the inboxes."""
        if group in self.groups and self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._fill_inboxes, group, message)

    def _fill_inboxes(self, group: str, message: dict[str, Any]) -> None:
        for channel in self.groups.get(group, ()):
            if len((inbox := self._inboxes[channel]).messages) < self.capacity:
                inbox.messages.append(message)
            if inbox.reader and not inbox.reader.done():
                inbox.reader.set_result(None)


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


def site_layer() -> InProcessLayer:
    layer = get_channel_layer()
    assert isinstance(layer, InProcessLayer)
    return layer
