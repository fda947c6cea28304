"""A device says all that an agent says to its site, and sleeps for most of each lease."""

import asyncio
import hashlib
import random
import re
import time
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlencode, urlsplit

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from barnraise.agent.loop import _SHORTEST_WAIT_SECONDS
from barnraise.agent.transfers import check_in, uploader
from barnraise.agent.transfers.backoff import Backoff
from barnraise.client.transport import PATIENCE_SECONDS
from barnraise.protocol import sockets, work
from barnraise.protocol.devices import CheckIn, EnergyUsed
from barnraise.protocol.limits import CACHED_DIGITS
from tests.benchmarks.crowd.fetching import Connections
from tests.benchmarks.crowd.world import HARDWARE

_HEARTBEAT = sockets.Heartbeat(type="heartbeat").model_dump_json()
_HELD_SECONDS = 20.0
"""Today's agent lets the site hold its request for work this long."""
_FIRST_RELEASE_PAUSE_SECONDS = 1.0
"""After an upload, the first release's agent waited this long for a wake before it asked."""
_PREFIXES = [f"{number:0{CACHED_DIGITS}x}" for number in range(16**CACHED_DIGITS)]
_OLD_BLOBS = 200
"""A regular's cache holds this many patches and shards from its hours of work."""


class RefusalError(Exception):
    pass


class Device:
    def __init__(self, world, port, token, run=None, lease=None):
        """A regular starts in the middle of `lease` of `run`. A newcomer has neither."""
        self._world, self._port, self._connections = world, port, Connections()
        self._headers = {"Authorization": f"Bearer {token}"}
        self._lease = lease and work.Lease.model_validate(lease)
        self.replica = lease and work.ReplicaState(run=run, version=self._lease.start)
        self._cached, self._reason = set(), ""
        self._woken, self._called = asyncio.Event(), asyncio.Event()
        self.checked_in = asyncio.Event()
        self.connected = False
        self.welcomed_at = 0.0

    async def live(self):
        async with asyncio.TaskGroup() as tasks:
            async with self._world.door:
                tasks.create_task(self._keep_socket_open())
                tasks.create_task(self._keep_in_touch())
                await self.checked_in.wait()
            await self._work()

    async def ask_again(self):
        """Ask for the lease that the device holds, so that the site has met its run."""
        async with self._world.door:
            answer = await self._ask()
        if getattr(answer, "lease", None) != self._lease:
            self._world.errors["work: a held lease was lost"] += 1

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
        """Check in after a welcome, with news or energy, and often while there is no socket."""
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
        energy = (
            [EnergyUsed(run=self.replica.run, joules=1, measured=False)] if self.replica else []
        )
        message = CheckIn(reason=self._reason, polling=not self.connected, energy=energy)
        return message.model_dump_json().encode()

    def _say(self, reason):
        """Note why the device is not working. An agent checks in whenever that changes."""
        if reason != self._reason:
            self._reason = reason
            self._called.set()

    async def _work(self):
        world = self._world
        if self._lease:
            with suppress(RefusalError):
                await self._train(self._lease, world.shape.training_seconds)
        else:
            await world.begun.wait()
            await asyncio.sleep(random.uniform(0, world.shape.period_seconds))
        while True:
            if isinstance(answer := await self._ask(), work.Wait):
                seconds = max(answer.seconds, _SHORTEST_WAIT_SECONDS)
                if answer.idle:
                    self._say(answer.reason)
                if not await _wait(self._woken, seconds):
                    self._say(answer.reason)
                continue
            self._say("")
            with suppress(RefusalError):
                if isinstance(answer, work.Inspection):
                    await self._inspect(answer)
                else:
                    await self._take_on(answer)

    async def _ask(self):
        def request():
            self._woken.clear()
            asking = work.WorkRequest(hardware=HARDWARE, replica=self.replica, **self._new_fields())
            return asking.model_dump_json().encode()

        try:
            response = await self._call("work", "POST", "work/", request)
        except RefusalError:
            return work.Wait(reason="refused", seconds=10)
        return work.Work.model_validate_json(response.body).root

    def _new_fields(self):
        """Return what today's agent adds to the first release's request for work."""
        if self._world.is_first_release:
            return {}
        cached = {blob.hash[:CACHED_DIGITS] for blob in self._cached}
        cached.update(random.sample(_PREFIXES, _OLD_BLOBS if self._lease else 0))
        return {"patience_seconds": _HELD_SECONDS, "cached": sorted(cached)}

    async def _take_on(self, assignment):
        run, lease, world = assignment.run.id, assignment.lease, self._world
        world.counts["leases given"] += bool(lease)
        for hop in assignment.route:
            await self._download(run, hop.blob, assignment.links.get(hop.blob.hash))
            self._cached.add(hop.blob)
            if await world.follow(self._version_of(run), hop) != hop.version.hash:
                world.errors["patch: wrong weights"] += 1
                self.replica = None
                raise RefusalError
            self.replica = work.ReplicaState(run=run, version=hop.version)
        if lease:
            for shard in lease.shards:  # The corpus stands for one so large that none is cached.
                await self._download(run, shard, assignment.links.get(shard.hash))
            await self._train(lease)

    async def _train(self, lease, seconds_before=0.0):
        """Sleep until the round's end, do the lease, and hand it in."""
        world, began_at = self._world, time.monotonic()
        ends_at = await world.round_ends_at(self.replica.run, lease)
        ends_at += random.uniform(0, world.shape.spread_seconds)
        if not seconds_before:
            ends_at = min(ends_at, began_at + lease.seconds)
        await asyncio.sleep(max(ends_at - time.monotonic(), 0))
        seconds = seconds_before or time.monotonic() - began_at
        frame, steps, loss = await world.compute("train", lease)
        report = work.Report(start=lease.start.hash, steps=steps, loss=loss, seconds=seconds)
        query = urlencode(report.model_dump(exclude_none=True))
        await self._upload("upload", f"leases/{lease.id}/update/?{query}", frame)
        world.counts["leases handed in"] += 1
        if world.is_first_release:
            await _wait(self._woken, _FIRST_RELEASE_PAUSE_SECONDS)

    async def _inspect(self, inspection):
        """Do an inspection at once, so that the site's work on it falls within the window."""
        run, route = inspection.run.id, f"errands/{inspection.id}"
        for blob in inspection.task.blobs - self._cached:
            await self._download(run, blob)
        result = await self._world.compute("inspect", self._version_of(run), inspection.task)
        if isinstance(result, bytes):
            await self._upload("replay", f"{route}/replay/", result)
        else:
            await self._call(
                "measures", "POST", f"{route}/measures/", result.model_dump_json().encode
            )

    def _version_of(self, run):
        return self.replica.version if self.replica and self.replica.run == run else None

    async def _upload(self, kind, route, content):
        assert len(content) <= uploader._FIRST_PIECE_BYTES, "an agent would send this in pieces"
        await self._call(kind, "PUT", route, lambda: content, "application/octet-stream")

    async def _download(self, run, blob, link=None):
        """Fetch a blob from storage, and first ask the site for its link if none came."""
        content = b""
        if not link:
            route = f"runs/{run}/blobs/{blob.hash}/?direct=1"
            response = await self._call("download", "GET", route, bytes)
            link, content = response.headers.get("location"), response.body
        if link:
            url = urlsplit(link)
            with suppress(OSError):
                target = f"{url.path}?{url.query}"
                content = (await self._connections.fetch(url.port, "GET", target, {})).body
        if hashlib.sha256(content).hexdigest() != blob.hash:
            self._world.errors["download: wrong bytes"] += 1
            raise RefusalError
        self._world.keep(blob, content)

    async def _call(self, kind, method, route, body, media_type="application/json"):
        """Try until the site answers, and obey Retry-After. `body` makes each try's content."""
        backoff, world, target = Backoff(), self._world, f"/api/v1/{route}"
        headers = self._headers | {"Content-Type": media_type}
        while True:
            content, began_at = body(), time.monotonic()
            try:
                response = await self._connections.fetch(
                    self._port, method, target, headers, content
                )
            except OSError as error:
                world.seconds[kind].append(time.monotonic() - began_at)
                world.errors[f"{kind}: {type(error).__name__}"] += 1
                await asyncio.sleep(backoff.next_seconds())
                continue
            world.seconds[kind].append(time.monotonic() - began_at - held_seconds(response.headers))
            if response.status < HTTPStatus.BAD_REQUEST:
                return response
            world.errors[f"{kind}: {response.status}"] += 1
            if response.status < HTTPStatus.INTERNAL_SERVER_ERROR and kind != "check-in":
                raise RefusalError
            await asyncio.sleep(
                int(response.headers.get("retry-after", 0)) or backoff.next_seconds()
            )


def held_seconds(headers):
    """Return how long the site says that it held a request until there was work."""
    found = re.search(r"\bwait;dur=([\d.]+)", headers.get("server-timing", ""))
    return float(found[1]) / 1_000 if found else 0.0


async def _beat(socket, seconds):
    with suppress(ConnectionClosed):
        while True:
            await socket.send(_HEARTBEAT)
            await asyncio.sleep(seconds)


async def _wait(event, seconds):
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
