"""Every socket, as each kind of caller and from each kind of origin."""

import json
from contextlib import asynccontextmanager

import pytest
from asgiref.testing import ApplicationCommunicator
from channels.db import database_sync_to_async as call
from django.test import Client

from barnraise.protocol.sockets import Wake
from barnraise_web.accounts.services import revoke_device
from barnraise_web.asgi import application
from barnraise_web.infra import events
from barnraise_web.runs.services.lifecycle import command
from tests.factories import Volunteer, api_token, work_off

pytestmark = pytest.mark.django_db(transaction=True)
PATIENCE = 30


class Socket(ApplicationCommunicator):
    async def hear(self):
        event = await self.receive_output(PATIENCE)
        return json.loads(event["text"]) if "text" in event else {"closed": event.get("code")}

    async def say(self, text):
        await self.send_input({"type": "websocket.receive", "text": text})


async def like_a_server(scope, receive, send):
    """Raises, as uvicorn does, if anything is sent after the socket was closed."""
    sent = []

    async def strict_send(event):
        if "websocket.close" in sent:
            raise RuntimeError(f"{event['type']} after the close")
        sent.append(event["type"])
        await send(event)

    await application(scope, receive, strict_send)


@asynccontextmanager
async def connected(path, **headers):
    """The socket, or None if it was refused."""
    pairs = [(k.encode(), v.encode()) for k, v in ({"host": "localhost:8000"} | headers).items()]
    socket = Socket(like_a_server, {"type": "websocket", "path": path, "headers": pairs})
    await socket.send_input({"type": "websocket.connect"})
    accepted = (await socket.receive_output(PATIENCE))["type"] == "websocket.accept"
    yield socket if accepted else None
    await socket.send_input({"type": "websocket.disconnect", "code": 1000})
    await socket.wait(PATIENCE)


async def admits(path, **headers):
    async with connected(path, **headers) as socket:
        return socket is not None


def cookie(user):
    client = Client()
    client.force_login(user)
    return {"cookie": f"sessionid={client.cookies['sessionid'].value}"}


@pytest.fixture
def device(owner):
    return Volunteer(owner)


@pytest.fixture
def callers(owner, stranger, device):
    return {
        "anonymous": {},
        "stranger": cookie(stranger),
        "owner": cookie(owner),
        "api token": {"authorization": f"Bearer {api_token(owner)}"},
        "device": {"authorization": f"Bearer {device.token}"},
    }


async def test_who_can_open_which_socket(callers, project, run):
    async def admitted(path):
        return [name for name, headers in callers.items() if await admits(path, **headers)]

    assert await admitted("/ws/device/") == ["device"]
    assert await admitted("/ws/account/") == ["stranger", "owner"]
    assert await admitted(f"/ws/runs/{run.pk}/") == list(callers)
    assert await admitted(f"/ws/runs/{run.pk + 1}/") == await admitted("/ws/other/") == []
    project.status = "pending"
    await call(project.save)()
    assert await admitted(f"/ws/runs/{run.pk}/") == ["owner"]


async def test_every_socket_checks_its_origin(callers, run):
    headers = callers["owner"] | callers["device"]
    for path in ("/ws/device/", "/ws/account/", f"/ws/runs/{run.pk}/"):
        assert await admits(path, origin="http://localhost:8000", **headers)
        for origin in ("http://evil.example", "http://localhost:9000", "null"):
            assert not await admits(path, origin=origin, **headers)
        assert not await admits(path, origin="http://evil.example", host="evil.example", **headers)


async def test_an_account_hears_only_of_its_own_devices(callers, device):
    async with (
        connected("/ws/account/", **callers["owner"]) as own,
        connected("/ws/account/", **callers["stranger"]) as other,
    ):
        await call(revoke_device)(device.device)
        assert await own.hear() == {"type": "changed"}
        assert await other.receive_nothing()


async def test_a_device_hears_its_verdict_the_next_round_and_the_end(callers, owner, device, run):
    lease = await call(device.take_lease)()
    async with (
        connected("/ws/device/", **callers["device"]) as socket,
        connected(f"/ws/runs/{run.pk}/") as page,
    ):
        assert (await socket.hear())["heartbeat_seconds"] == 100
        await call(device.hand_in)(lease)
        await call(work_off)()
        verdict = await socket.hear()
        assert (verdict["lease"], verdict["refusal"]) == (str(lease.id), None)
        assert verdict["credit"] > 0
        assert await socket.hear() == {"type": "wake"}
        assert await page.hear() == {"type": "changed"}
        await call(command)(owner, run.pk, "cancel")
        assert await socket.hear() == {"type": "run_ended", "run": run.pk}


async def test_a_lost_socket_leaves_the_lease_with_its_device(callers, device, run):
    await call(device.take_lease)()
    async with connected("/ws/device/", **callers["device"]) as socket:
        await socket.hear()
    await call(device.device.refresh_from_db)()
    assert not device.device.present
    assert (await call(run.leases.get)()).state == "issued"


@pytest.mark.parametrize("text", ["", "[]", '{"type": "wake"}'])
async def test_nonsense_closes_the_socket(callers, text):
    async with connected("/ws/device/", **callers["device"]) as socket:
        await socket.hear()
        await socket.say(text)
        assert await socket.hear() == {"closed": 4400}


async def test_news_that_comes_just_after_the_closing_is_dropped(callers, device):
    async with connected("/ws/device/", **callers["device"]) as socket:
        await socket.hear()
        await socket.say("nonsense")
        await socket.hear()
        await call(events.tell)([events.ALL_DEVICES], Wake())
        await call(revoke_device)(device.device)
        assert await socket.receive_nothing()


async def test_revoking_closes_the_socket_for_good(callers, device):
    async with connected("/ws/device/", **callers["device"]) as socket:
        await socket.hear()
        await call(revoke_device)(device.device)
        assert await socket.hear() == {"closed": 4401}
    assert not await admits("/ws/device/", **callers["device"])


async def test_closing_an_account_ends_its_sockets_at_the_next_heartbeat(callers, owner, settings):
    settings.HEARTBEAT_SECONDS = 0.1
    async with connected("/ws/device/", **callers["device"]) as socket:
        await socket.hear()
        owner.is_active = False
        await call(owner.save)()
        await socket.say('{"type": "heartbeat"}')
        assert await socket.hear() == {"closed": 4401}
