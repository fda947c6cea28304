"""This module adds up the counts of requests across the whole site.

A scrape may reach any one web process. So each process adds its counts to a hash in Redis every
second, and the totals outlive the processes. No request waits for that.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import cast

from django.conf import settings
from redis import Redis, RedisError

_SHARE_SECONDS = 1
_PATIENCE_SECONDS = 2


class Tallies:
    """Tallies are running totals, by name, that the site's processes share through Redis.

    With no Redis, the process is the whole site, and keeps the totals itself.
    """

    def __init__(self, redis_url: str, key: str) -> None:
        self._key, self._lock = key, threading.Lock()
        self._own = defaultdict[str, float](float)
        self._redis: Redis | None = None
        if redis_url:
            self._redis = Redis.from_url(
                redis_url,
                decode_responses=True,
                socket_timeout=_PATIENCE_SECONDS,
                socket_connect_timeout=_PATIENCE_SECONDS,
            )

    def add(self, amounts: Mapping[str, float]) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._own[name] += amount

    def totals(self) -> dict[str, float]:
        """Return the site's totals, or an empty dict while Redis is away.

        A part of a total would look like a counter's reset.
        """
        if not self._redis:
            with self._lock:
                return dict(self._own)
        self.share()
        with suppress(RedisError):
            shared = cast(dict[str, str], self._redis.hgetall(self._key))
            return {name: float(total) for name, total in shared.items()}
        return {}

    def share(self) -> None:
        if not self._redis:
            return
        with self._lock:
            amounts, self._own = self._own, defaultdict(float)
        try:
            with self._redis.pipeline() as together:
                for name, amount in amounts.items():
                    together.hincrbyfloat(self._key, name, amount)
                together.execute()
        except RedisError:
            self.add(amounts)

    def keep_sharing(self) -> None:
        while True:
            time.sleep(_SHARE_SECONDS)
            self.share()


@cache
def site_tallies() -> Tallies:
    tallies = Tallies(url := settings.REDIS_URL, f"{settings.REDIS_PREFIX}:requests")
    if url:
        threading.Thread(target=tallies.keep_sharing, name="tallies", daemon=True).start()
    return tallies
