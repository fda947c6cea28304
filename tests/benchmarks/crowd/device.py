"""A device that says all that an agent says to its site, and sleeps where an agent trains."""

import asyncio
import hashlib
import random
import time
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlencode, urlsplit

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from barnraise.agent import loop
from barnraise.agent.transfers import check_in, uploader
from barnraise.agent.transfers.backoff import Backoff
from barnraise.client.transport import PATIENCE_SECONDS
from barnraise.protocol import sockets, work
from barnraise.protocol.devices import CheckIn, EnergyUsed
from tests.benchmarks.crowd.fetching import fetch

_HARDWARE = work.Hardware(kind="cpu", description="Load", memory_bytes=2**34)
_HEARTBEAT = sockets.Heartbeat(type="heartbeat").model_dump_json()


class RefusalError(Exception):
    pass


class Device:
    def __init__(self, world, port, token, replica=None, phase=None):
        """`phase` is the share of a period after which its run's first round ends."""
        self._world, self._port, self._phase = world, port, phase
        self._headers = {"Authorization": f"Bearer {token}"}
        self._replica = replica and work.ReplicaState.model_validate(replica)
        self._woken, self._called = asyncio.Event(), asyncio.Event()
        self.checked_in, self.answered = asyncio.Event(), asyncio.Event()
        self.connected = False
        self.welcomed_at = 0.0

    async def live(self):
        async with asyncio.TaskGroup() as tasks:
            async with self._world.door:
                tasks.create_task(self._keep_socket_open())
                tasks.create_task(self._keep_in_touch())
                await self.checked_in.wait()
            await self._work()

    async def _keep_socket_open(self):
        backoff, url = Backoff(), f"ws://127.0.0.1:{self._port}{sockets.DEVICE_SOCKET_PATH}"
        pings = dict.fromkeys(["ping_interval", "ping_timeout"], PATIENCE_SECONDS / 2)
        waits = {"open_timeout": PATIENCE_SECONDS, "close_timeout": 1}
        options = {"additional_headers": self._headers, "compression": None, "proxy": None}
        while True:
            try:
                async with connect(url, **waits, **options, **pings) as socket:
                    await self._converse(socket, backoff)
            except (WebSocketException, OSError) as error:
                self._world.errors[f"socket: {type(error).__name__}"] += 1
                if isinstance(error, ConnectionClosed):
                    self._woken.set()
            if self.connected:
                self._called.set()
            self.connected = False
            await asyncio.sleep(backoff.next_seconds())

    async def _converse(self, socket, backoff):
        welcome = sockets.Welcome.model_validate_json(await socket.recv())
        backoff.reset()
        self.connected, self.welcomed_at = True, time.monotonic()
        self._called.set()
        beating = asyncio.create_task(_beat(socket, welcome.heartbeat_seconds))
        try:
            while True:
                message = sockets.FROM_SITE.validate_json(await socket.recv())
                if isinstance(message, sockets.Wake):
                    self._woken.set()
                elif isinstance(message, sockets.Screened) and message.refusal:
                    self._world.errors[f"screening: {message.refusal.code}"] += 1
        finally:
            beating.cancel()

    async def _keep_in_touch(self):
        """After each welcome, for its energy, and in place of heartbeats while it has no socket."""
        await self._called.wait()
        seconds = random.uniform(0, check_in._ENERGY_SECONDS)
        while True:
            self._called.clear()
            await self._call("check-in", "POST", "device/check-in/", self._check_in)
            self.checked_in.set()
            await _wait(
                self._called, seconds if self.connected else self._world.shape.heartbeat_seconds
            )
            seconds = check_in._ENERGY_SECONDS

    def _check_in(self):
        training = self._replica and self.answered.is_set()
        energy = [EnergyUsed(run=self._replica.run, joules=1, measured=False)] if training else []
        return CheckIn(polling=not self.connected, energy=energy).model_dump_json().encode()

    async def _work(self):
        world = self._world
        await world.all_connected.wait()  # Or the first would move to runs that look deserted.
        if self._phase is None:
            await world.all_working.wait()
            await asyncio.sleep(random.uniform(0, world.shape.window_seconds))
        async with world.door:
            answer = await self._ask()
        self.answered.set()
        while True:
            if isinstance(answer, work.Wait):
                await _wait(self._woken, answer.seconds)
            elif answer:
                with suppress(RefusalError):
                    await self._take_on(answer)
            answer = await self._ask()

    async def _ask(self):
        def request():
            self._woken.clear()
            asking = work.WorkRequest(hardware=_HARDWARE, replica=self._replica)
            return asking.model_dump_json().encode()

        try:
            response = await self._call("work", "POST", "work/", request)
        except RefusalError:
            return work.Wait(reason="refused", seconds=10)
        return work.Work.model_validate_json(response.body).root

    async def _take_on(self, assignment):
        run, lease, world = assignment.run.id, assignment.lease, self._world
        for hop in assignment.route:
            await self._download(run, hop.blob)
            self._replica = work.ReplicaState(run=run, version=hop.version)
        if not lease:
            return
        world.counts["leases"] += 1
        began_at = time.monotonic()
        if world.all_working.is_set():
            for shard in lease.shards:  # As in a corpus so large that it has none of them yet.
                await self._download(run, shard)
            seconds = min(lease.steps / world.shape.steps_per_second, lease.seconds)
        else:
            await world.all_working.wait()
            seconds = world.began_at + self._phase * world.shape.period_seconds - time.monotonic()
        await asyncio.sleep(seconds + random.uniform(0, world.shape.spread_seconds))
        await self._hand_in(lease, time.monotonic() - began_at)
        await _wait(self._woken, loop._ROUND_END_SECONDS)

    async def _hand_in(self, lease, seconds):
        frame = self._world.frame(lease.codec)
        assert len(frame) <= uploader._FIRST_PIECE_BYTES, "an agent would send this in pieces"
        steps = min(max(round(seconds * self._world.shape.steps_per_second), 1), lease.steps)
        report = work.Report(start=lease.start.hash, steps=steps, loss=3, seconds=seconds)
        route = f"leases/{lease.id}/update/?{urlencode(report.model_dump(exclude_none=True))}"
        await self._call("upload", "PUT", route, lambda: frame, "application/octet-stream")

    async def _download(self, run, blob):
        route = f"runs/{run}/blobs/{blob.hash}/?direct=true"
        response = await self._call("download", "GET", route, bytes)
        if response.status == HTTPStatus.TEMPORARY_REDIRECT:
            url = urlsplit(response.headers["location"])
            with suppress(OSError):
                response = await fetch(url.port, "GET", f"{url.path}?{url.query}", {})
        if hashlib.sha256(response.body).hexdigest() != blob.hash:
            self._world.errors["download: wrong bytes"] += 1
            raise RefusalError

    async def _call(self, kind, method, route, body, media_type="application/json"):
        """Tries until the site answers, obeying Retry-After. `body` makes each try's."""
        backoff, world = Backoff(), self._world
        headers = self._headers | {"Content-Type": media_type}
        while True:
            content, began_at = body(), time.monotonic()
            try:
                response = await fetch(self._port, method, f"/api/v1/{route}", headers, content)
            except OSError as error:
                world.errors[f"{kind}: {type(error).__name__}"] += 1
                await asyncio.sleep(backoff.next_seconds())
                continue
            finally:
                world.seconds[kind].append(time.monotonic() - began_at)
            if response.status < HTTPStatus.BAD_REQUEST:
                return response
            world.errors[f"{kind}: {response.status}"] += 1
            if response.status < HTTPStatus.INTERNAL_SERVER_ERROR and kind != "check-in":
                raise RefusalError
            await asyncio.sleep(
                int(response.headers.get("retry-after", 0)) or backoff.next_seconds()
            )


async def _beat(socket, seconds):
    with suppress(ConnectionClosed):
        while True:
            await socket.send(_HEARTBEAT)
            await asyncio.sleep(seconds)


async def _wait(event, seconds):
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
