"""News between processes, through a Redis of the test's own that is killed and comes back."""

import asyncio

import pytest

from barnraise_web.infra import outages
from barnraise_web.infra.layer import EVERY_SOCKET, RedisLayer
from tests.production.services import Redis

PATIENCE = 30


@pytest.fixture
def own_redis(tmp_path):
    service = Redis(tmp_path / "redis").start()
    yield service
    service.kill()


@pytest.mark.production
async def test_sockets_hear_again_once_redis_is_back(own_redis, caplog, monkeypatch):
    monkeypatch.setattr(outages, "_logged_at", {})
    worker, web = (RedisLayer(own_redis.url, "site") for _ in range(2))

    async def open_socket(group):
        channel = await web.new_channel()
        for name in (EVERY_SOCKET, group):
            await web.group_add(name, channel)
        return lambda: asyncio.wait_for(web.receive(channel), PATIENCE)

    old = await open_socket("run.1")
    worker.post("run.2", {"type": "other"})
    worker.post("run.1", {"type": "before"})
    assert await old() == {"type": "before"}

    own_redis.kill()
    new = await open_socket("run.2")
    for _ in range(100):
        worker.post("run.3", {"type": "meanwhile"})
    own_redis.start()
    assert await old() == await new() == {"type": "missed"}
    worker.post("run.1", {"type": "after"})
    worker.post("run.2", {"type": "after"})
    assert await old() == await new() == {"type": "after"}
    assert len(caplog.records) <= 2
    for layer in (worker, web):
        await layer.close()
