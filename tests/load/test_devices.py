"""A device's socket, check-in and downloads cost few statements, and a crowd shares them."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from asgiref.testing import ApplicationCommunicator
from channels.db import database_sync_to_async as call

from barnraise.protocol.sockets import Halt
from barnraise_web.accounts.tokens import devices_of
from barnraise_web.api.sockets import attendance
from barnraise_web.api.welcome import greetings_for
from barnraise_web.infra import events
from barnraise_web.infra.admission import Urgency
from barnraise_web.infra.handler import PooledHandler, Promised
from barnraise_web.infra.lanes import Batch, Lane
from barnraise_web.runs.models import Stop
from tests import factories
from tests.load.crowds import counting, make_devices
from tests.site.test_sockets import PATIENCE, connected


@pytest.mark.contract
def test_a_crowd_is_let_in_with_as_few_statements_as_one_device(db, monkeypatch):
    def cost(crowd):
        with counting(monkeypatch) as counted:
            devices = devices_of([f"Bearer {each.token}" for each in crowd])
            greetings = attendance._arrive(devices)
        assert [each.welcome.account for each in greetings] == [v.owner.username for v in crowd]
        return counted.queries

    assert cost([factories.Volunteer()]) == cost([factories.Volunteer() for _ in range(9)]) == 3


def test_only_its_members_hear_of_a_secret_runs_halt(run, owner, monkeypatch):
    Stop.objects.create(run=run, reason="It diverges.")
    devices = [factories.Volunteer(owner).device, *make_devices(20)]
    assert [each.halts for each in greetings_for(devices)] == [[Halt(run=run.pk)]] * 21
    run.project.private = True
    run.project.save()
    with counting(monkeypatch) as cost:
        assert [each.halts for each in greetings_for(devices)] == [[Halt(run=run.pk)]] + [[]] * 20
    assert cost.queries < 10


@pytest.mark.contract
def test_a_check_in_and_a_download_take_few_statements(run, monkeypatch):
    (device,) = factories.train_rounds(run, 1)
    shard = device.take_lease(steps=1).data[0].shard

    def cost(method, route, *body):
        with counting(monkeypatch) as counted:
            assert method(f"/api/v1/{route}/", *body).status_code == 200
        return counted.queries

    cost(device.api.post, "device/check-in", {}, "application/json")
    assert cost(device.api.post, "device/check-in", {}, "application/json") == 3
    assert cost(device.api.head, f"runs/{run.pk}/blobs/{run.newest.patch_hash}") == 3
    assert cost(device.api.head, f"runs/{run.pk}/blobs/{shard.hash}") == 5


async def test_a_batch_takes_all_who_wait_and_outlives_an_error_and_a_caller():
    calls = []

    def invert(numbers):
        calls.append(numbers)
        return [1 / number for number in numbers]

    batch = Batch(Lane("test"), invert, most=2)
    callers = [asyncio.create_task(batch.run(number)) for number in (0, 1, 2, 4, 5)]
    await asyncio.sleep(0)
    callers[2].cancel()
    first, second, _, *others = await asyncio.gather(*callers, return_exceptions=True)
    assert calls == [[0, 1], [2, 4], [5]]
    assert (type(first), type(second), others) == (*[ZeroDivisionError] * 2, [0.25, 0.2])


@pytest.mark.django_db(transaction=True)
async def test_a_device_stays_present_when_its_older_socket_closes():
    device = await call(factories.Volunteer)()
    header = {"authorization": f"Bearer {device.token}"}
    async with AsyncExitStack() as stack:
        async with connected("/ws/device/", **header):
            await stack.enter_async_context(connected("/ws/device/", **header))
        await call(device.device.refresh_from_db)()
        assert device.device.present
    await call(device.device.refresh_from_db)()
    assert not device.device.present
    assert events.device_group(device.device.pk) not in events.site_layer().groups


async def test_a_held_request_keeps_no_place_and_ends_when_its_client_goes(settings, monkeypatch):
    settings.REQUEST_THREADS = 1
    site, held, ended = PooledHandler(print), asyncio.Event(), asyncio.Event()

    async def hold():
        held.set()
        try:
            await asyncio.Future()
        finally:
            ended.set()

    monkeypatch.setattr(site, "_respond", lambda request: Promised(hold))
    scope = {"type": "http", "method": "POST", "path": "/api/v1/work/", "headers": []}
    client = ApplicationCommunicator(site, scope)
    await client.send_input({"type": "http.request"})
    await asyncio.wait_for(held.wait(), PATIENCE)
    async with site._admission.place(Urgency.NEW_WORK):
        await client.send_input({"type": "http.disconnect"})
    await client.wait(PATIENCE)
    assert ended.is_set()
