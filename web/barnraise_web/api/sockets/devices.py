"""A device's socket carries its heartbeats and signals to the site, and the site's news back."""

import asyncio
import random
import time
from collections.abc import Coroutine
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.db import Error as DatabaseError
from pydantic import ValidationError

from barnraise.coordination.seats import wake_seconds
from barnraise.protocol import sockets
from barnraise.protocol.peers import Signal
from barnraise_web.accounts.models import Device
from barnraise_web.api.sockets import attendance
from barnraise_web.api.sockets.base import Consumer
from barnraise_web.api.sockets.origins import header
from barnraise_web.devices.peers.signalling import relay
from barnraise_web.infra import events, outages
from barnraise_web.infra.admission import Admission, Urgency
from barnraise_web.infra.lanes import Lane
from barnraise_web.infra.layer import site_layer

_SIGNALS = Lane("signals")
_SIGNALS_A_MINUTE = 300
# An agent gives its first handshake ten seconds.
_DOOR = Admission(2_000, {Urgency.USUAL: 8.0})
_SUBPROTOCOL = "barnraise"
_TOKEN_PREFIX = "bearer."
_WAKE = sockets.Wake().model_dump_json()


class DeviceConsumer(Consumer):
    device: Device

    def __init__(self) -> None:
        super().__init__()
        self._is_in = False
        self._signalled_at: list[float] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._wake_at = 0.0

    async def connect(self) -> None:
        async with _DOOR.place():
            if not (device := await attendance.RECOGNISING.run(_authorization(self.scope))):
                await self.close()
                return
            # Before the halts are read, so that none falls between the two.
            await self.join(events.ALL_DEVICES, events.device_group(device.pk))
            welcome, halts = await attendance.ARRIVING.run(device)
        self.device, self._is_in = device, True
        # A browser drops the socket unless one of its offers is taken. The token is never echoed.
        offered = _SUBPROTOCOL in self.scope.get("subprotocols", ())
        await self.accept(_SUBPROTOCOL if offered else None)
        for message in (welcome, *halts):
            await self.send(message.model_dump_json())

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        try:
            message = sockets.FROM_DEVICE.validate_json(text_data or "")
        except ValidationError:
            await self.close(sockets.CLOSE_BAD_MESSAGE, "Send a heartbeat or a signal, as JSON.")
            return
        if isinstance(message, sockets.Heartbeat):
            attendance.HEARTBEATS.hear(self.device.pk)
        elif self._may_signal():
            self._start(self._pass_on(self.device.pk, message))

    async def disconnect(self, code: int) -> None:
        """Note that the device has left.

        A closed socket counts as three missed heartbeats. The device's lease stays valid.
        """
        for task in self._tasks:
            task.cancel()
        if self._is_in:
            attendance.HEARTBEATS.forget(self.device.pk)
            await attendance.DEPARTING.run(self.device)

    async def relay(self, event: dict[str, Any]) -> None:
        message = _parsed(event["text"])
        if isinstance(message, sockets.Wake):
            await self._wake(_place_by_lot() if event.get("to_all") else event.get("place", 0))
        elif not isinstance(message, sockets.Halt) or await attendance.HALTING.run(
            (self.device, [message])
        ):
            await self.send(event["text"])

    async def missed(self, event: dict[str, Any]) -> None:
        try:
            halts = (await attendance.GREETING.run(self.device)).halts
        except DatabaseError as error:
            outages.note("Devices may have missed a halt", error)
            halts = []
        for halt in halts:
            await self.send(halt.model_dump_json())
        await self._wake(_place_by_lot())

    async def expel(self, event: dict[str, Any]) -> None:
        await self.close(sockets.CLOSE_REVOKED, "This device was revoked.")

    def _may_signal(self) -> bool:
        now, times = time.monotonic(), self._signalled_at
        if len(times) == _SIGNALS_A_MINUTE:
            if times[0] > now - 60:
                return False
            del times[0]
        times.append(now)
        return True

    async def _pass_on(self, sender: UUID, signal: Signal) -> None:
        try:
            await _SIGNALS.run(relay, sender, signal)
        except DatabaseError as error:
            outages.note("Signals cannot be passed on", error)

    async def _wake(self, place: int) -> None:
        """Wake the device when its place in line comes, unless a wake is due before then."""
        now = time.monotonic()
        if not (seconds := wake_seconds(place)):
            await self.send(_WAKE)
        elif not now < self._wake_at <= now + seconds:
            self._wake_at = now + seconds
            self._start(self._wake_after(seconds))

    async def _wake_after(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self.send(_WAKE)

    def _start(self, action: Coroutine[Any, Any, None]) -> None:
        """Run the action without holding up heartbeats or other news, until the socket closes."""
        self._tasks.append(task := asyncio.create_task(action))
        task.add_done_callback(self._tasks.remove)


@lru_cache(16)
def _parsed(text: str) -> sockets.SiteMessage:
    """Parse a piece of news once, however many sockets hear it."""
    return sockets.FROM_SITE.validate_json(text)


def _place_by_lot() -> int:
    """Return a random place in line among all the devices that this process serves."""
    return random.randrange(len(site_layer().groups.get(events.ALL_DEVICES, ())) or 1)


def _authorization(scope: Any) -> str:
    """Return the socket's credentials, from an offered subprotocol or else from its header.

    A page cannot set a socket's headers, and a token in the address would end up in logs.
    """
    for offer in scope.get("subprotocols", ()):
        if offer.startswith(_TOKEN_PREFIX):
            return f"Bearer {offer.removeprefix(_TOKEN_PREFIX)}"
    return header(scope, b"authorization")
