"""This module provides the site's shared cache, which keeps rate limits while Redis is away."""

import logging
import time
from collections.abc import Callable
from typing import Any

from django.core.cache.backends.locmem import LocMemCache
from django.core.cache.backends.redis import RedisCache
from redis import RedisError

RETRY_SECONDS = 5
_GUARDS = ("rate:", "allauth", "jwt:")
"""These prefixes mark the keys of rate limits, and of codes and tokens that work only once."""

logger = logging.getLogger(__name__)
_away_until: dict[str, float] = {}
"""This maps each Redis server that has failed to the time at which it is tried again.

Django makes a cache for each thread, and they should not each wait to find that Redis is away.
"""


def _or_in_memory(name: str) -> Callable[..., Any]:
    in_redis = getattr(RedisCache, name)

    def call(self: "SharedCache", key: str, *arguments: Any, **options: Any) -> Any:
        if not key.startswith(_GUARDS):
            return in_redis(self, key, *arguments, **options)
        if time.monotonic() >= _away_until.get(self.server, 0):
            try:
                return in_redis(self, key, *arguments, **options)
            except RedisError as error:
                _away_until[self.server] = time.monotonic() + RETRY_SECONDS
                logger.warning("Redis is away, so this process keeps its own limits: %s", error)
        return getattr(self.stand_in, name)(self.make_key(key), *arguments, **options)

    return call


class SharedCache(RedisCache):
    """This cache lets each process count attempts in its own memory while Redis is away.

    Only keys that start as in `_GUARDS` fall back to memory, and any other key raises as usual.
    Rate limits then loosen by the number of web processes. Refusing would lock everyone out, and
    not counting would let anyone guess passwords freely.
    """

    def __init__(self, server: str, params: dict[str, Any]) -> None:
        super().__init__(server, params)
        self.server = server
        self.stand_in = LocMemCache("stand-in", {"OPTIONS": {"MAX_ENTRIES": 100_000}})

    add = _or_in_memory("add")
    get = _or_in_memory("get")
    set = _or_in_memory("set")
    touch = _or_in_memory("touch")
    incr = _or_in_memory("incr")
    delete = _or_in_memory("delete")
