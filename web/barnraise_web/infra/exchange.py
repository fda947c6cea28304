"""This module shares numbered subjects out among a site's processes, and carries calls to them.

Each process that serves has a name, which it keeps renewing in Redis. A subject belongs to the name
that hashes highest with it, so a process that comes or goes moves only its own share. Processes can
disagree for a moment, and with no Redis each has every subject: the callers must be safe anyway.
"""

import hashlib
import json
import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import redis
from django.conf import settings

from barnraise_web.infra import outages

Reply = Callable[[str], object]
Handler = Callable[[int, str, Reply], object]
"""A handler gets a subject, a call's text, and a way to reply. It must return at once."""

_RENEW_SECONDS, _LAPSE_SECONDS = 1.0, 5.0
_PATIENCE_SECONDS = 2.0


class Exchange:
    def __init__(self, url: str, prefix: str) -> None:
        waits = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], _PATIENCE_SECONDS)
        self._redis: Any = url and redis.Redis.from_url(url, **waits)
        self._list = f"{prefix}:coordinators"
        self.name = f"{prefix}:{uuid.uuid4().hex}:{os.getpid()}"
        self._names: list[str] = []
        self._listed_at = -math.inf
        self._handler: Handler | None = None
        self._awaited = WeakValueDictionary[str, Future[str]]()

    @contextmanager
    def serving(self, handler: Handler) -> Iterator[None]:
        """Take this process's share of the subjects for the length of the block."""
        self._handler = handler
        if self._redis:
            threading.Thread(target=self._keep_listening, name="exchange", daemon=True).start()
        try:
            yield
        finally:
            self._handler = None

    def is_own(self, subject: int) -> bool:
        return self.owner_of(subject) == self.name

    def seems_alive(self, name: str) -> bool:
        """Return whether the process was there at the last look. This never waits for Redis."""
        return name == self.name or name in self._names

    def send(self, subject: int, text: str, ticket: str = "") -> bool:
        """Send a call to another process that has the subject, and return whether one got it."""
        envelope = json.dumps([subject, text, ticket, self.name])
        while (name := self.owner_of(subject)) != self.name:
            with self._minding_outages():
                if self._redis.publish(name, envelope):
                    return True
                self._names = [other for other in self._names if other != name]
                self._redis.zrem(self._list, name)  # Its connection has closed, so it is dead.
        return False

    def call(self, subject: int, text: str) -> Future[str] | None:
        """Send a call as `send` does, and return its reply, which may never come."""
        if not self._handler:  # Only a process that serves listens for replies.
            return None
        self._awaited[ticket := uuid.uuid4().hex] = reply = Future[str]()
        return reply if self.send(subject, text, ticket) else None

    def nudge(self, subject: int) -> None:
        """Send an empty call to whichever process has the subject, this one included."""
        if not self.send(subject, "") and (handler := self._handler):
            handler(subject, "", lambda _: None)

    def owner_of(self, subject: int) -> str:
        """Return the name of the subject's process, which ends in that process's id."""
        if self._redis and time.monotonic() > self._listed_at + _RENEW_SECONDS:
            self._listed_at = time.monotonic()
            with self._minding_outages():
                names = self._redis.zrangebyscore(self._list, self._now() - _LAPSE_SECONDS, "inf")
                self._names = [name.decode() for name in names]
        return max(self._names, key=partial(_score, subject), default=self.name)

    def _now(self) -> float:
        """Return Redis's time, on which all of the site's machines agree."""
        seconds, microseconds = self._redis.time()
        return float(seconds + microseconds / 1e6)

    @contextmanager
    def _minding_outages(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            outages.note("Each process coordinates runs by itself until Redis is back", error)
            self._names, self._listed_at = [], time.monotonic() + _PATIENCE_SECONDS

    def _keep_listening(self) -> None:
        while self._handler:
            with self._minding_outages(), self._redis.pubsub() as subscription:
                subscription.subscribe(self.name)
                self._listen(subscription)
            time.sleep(_RENEW_SECONDS)

    def _listen(self, subscription: Any) -> None:
        renewed_at = -math.inf
        while handler := self._handler:
            heard = subscription.get_message(timeout=_RENEW_SECONDS)
            if heard and heard["type"] == "message":
                subject, text, ticket, sender = json.loads(heard["data"])
                if subject is not None:
                    handler(subject, text, partial(self._reply, sender, ticket))
                elif reply := self._awaited.pop(ticket, None):
                    reply.set_result(text)
            if time.monotonic() > renewed_at + _RENEW_SECONDS:
                renewed_at, now = time.monotonic(), self._now()
                self._redis.zadd(self._list, {self.name: now})
                self._redis.zremrangebyscore(self._list, "-inf", now - _LAPSE_SECONDS)

    def _reply(self, name: str, ticket: str, text: str) -> None:
        if ticket:
            with self._minding_outages():
                self._redis.publish(name, json.dumps([None, text, ticket, self.name]))


def _score(subject: int, name: str) -> bytes:
    return hashlib.sha256(f"{subject} {name}".encode()).digest()


EXCHANGE = Exchange(settings.REDIS_URL, settings.REDIS_PREFIX)
"""A process has one name, so this is made on import, where no two threads can each make one."""
