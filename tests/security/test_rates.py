"""Rate limits on Redis, and without it."""

import os
import socket
import subprocess
import sys

import pytest
from django.core.cache import cache
from django.test import Client
from redis import RedisError

from barnraise.protocol.errors import RefusedError
from barnraise_web.infra import cache as shared
from barnraise_web.infra.rates import Rate

TRIES = Rate("tries", 3, 600)
ANOTHER_PROCESS = """
import sys
from django.core.cache import cache
from barnraise_web.infra.rates import Rate
cache.key_prefix = sys.argv[1]
for _ in range(2):
    Rate("tries", 3, 600).spend("ada")
"""


def exhaust(left):
    for _ in range(left):
        TRIES.spend("ada")
    with pytest.raises(RefusedError, match="Too many tries"):
        TRIES.spend("ada")


@pytest.fixture
def redis_away(settings):
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        own = {"BACKEND": "barnraise_web.infra.cache.SharedCache"}
        own["LOCATION"] = f"redis://127.0.0.1:{unheard.getsockname()[1]}"
        settings.CACHES = {"default": settings.CACHES["default"] | own | {"OPTIONS": {}}}
        yield


@pytest.mark.production
def test_processes_share_one_count():
    environment = os.environ | {"DJANGO_SETTINGS_MODULE": "barnraise_web.config.settings"}
    command = [sys.executable, "-c", ANOTHER_PROCESS, cache.key_prefix]
    subprocess.run(command, env=environment, check=True)
    exhaust(1)


@pytest.mark.production
def test_a_process_goes_back_to_redis(monkeypatch):
    exhaust(3)
    monkeypatch.setitem(shared._away_until, cache.server, float("inf"))
    exhaust(3)
    shared._away_until[cache.server] = 0
    cache.stand_in.clear()
    exhaust(0)


def test_without_redis_guessing_is_still_limited(redis_away, owner, caplog):
    def guess():
        return Client().post("/accounts/login/", {"login": "owner", "password": "wrong"}).text

    exhaust(3)
    assert ["Too many" in guess() for _ in range(6)] == [False] * 5 + [True]
    assert "Redis is away" in caplog.text
    with pytest.raises(RedisError):
        cache.get("another-key")
