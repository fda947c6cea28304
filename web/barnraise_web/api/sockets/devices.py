"""A device's socket carries its heartbeats and signals to the site, and the site's news back."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any
from uuid import UUID

from django.db import Error as DatabaseError
from pydantic import ValidationError

from barnraise.coordination.seats import wake_seconds
from barnraise.protocol import sockets
from barnraise.protocol.peers import Signal
from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.tokens import bearer_of
from barnraise_web.api.sockets.base import Consumer
from barnraise_web.api.sockets.heartbeats import Heartbeats
from barnraise_web.api.sockets.origins import header
from barnraise_web.api.welcome import halts_for, may_hear, welcome_for
from barnraise_web.coordinator.dispatch import note_departure
from barnraise_web.devices.peers.signalling import relay
from barnraise_web.infra import events, outages
from barnraise_web.infra.admission import Admission, Urgency
from barnraise_web.infra.lanes import Lane

_HEARTBEATS = Heartbeats()
_LANE, _SIGNALS = Lane("device-sockets"), Lane("signals")
_SIGNALS_A_MINUTE = 300
# An agent gives its first handshake ten seconds. The lane is kept fed, and has room for departures.
_DOOR = Admission(8, {Urgency.USUAL: 8.0})
_SUBPROTOCOL = "barnraise"
_TOKEN_PREFIX = "bearer."
_WAKE = sockets.Wake().model_dump_json()


class DeviceConsumer(Consumer):
    device: Device | None = None

    def __init__(self) -> None:
        super().__init__()
        self._signalled_at = deque[float](maxlen=_SIGNALS_A_MINUTE)
        self._held_back: set[asyncio.Task[None]] = set()

    async def connect(self) -> None:
        async with _DOOR.place():
            bearer = await _LANE.run(bearer_of, _authorization(self.scope))
            if not isinstance(bearer, Device):
                await self.close()
                return
            # Before the halts are read, so that none falls between the two.
            await self.join(events.ALL_DEVICES, events.device_group(bearer.pk))
            greeting = await _LANE.run(_welcome, bearer)
        self.device = bearer
        # A browser drops the socket unless one of its offers is taken. The token is never echoed.
        offered = _SUBPROTOCOL in self.scope.get("subprotocols", ())
        await self.accept(_SUBPROTOCOL if offered else None)
        for message in greeting:
            await self.send(message.model_dump_json())

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        assert self.device
        try:
            message = sockets.FROM_DEVICE.validate_json(text_data or "")
        except ValidationError:
            await self.close(sockets.CLOSE_BAD_MESSAGE, "Send a heartbeat or a signal, as JSON.")
            return
        if isinstance(message, sockets.Heartbeat):
            _HEARTBEATS.hear(self.device.pk)
        elif self._may_signal():
            self._after(0, partial(self._pass_on, self.device.pk, message))

    async def disconnect(self, code: int) -> None:
        """Note that the device has left.

        A closed socket counts as three missed heartbeats. The device's lease stays valid.
        """
        for task in self._held_back:
            task.cancel()
        if self.device:
            _HEARTBEATS.forget(self.device.pk)
            await _LANE.run(note_departure, self.device)

    async def relay(self, event: dict[str, Any]) -> None:
        assert self.device
        message = sockets.FROM_SITE.validate_json(event["text"])
        if isinstance(message, sockets.Halt) and not await _LANE.run(
            may_hear, self.device, message
        ):
            return
        if isinstance(message, sockets.Wake):
            place = self._place_by_lot() if event.get("to_all") else event.get("place", 0)
            if seconds := wake_seconds(place):
                self._after(seconds, lambda: self.send(_WAKE))
                return
        await self.send(event["text"])

    async def missed(self, event: dict[str, Any]) -> None:
        self._after(wake_seconds(self._place_by_lot()), self._catch_up)

    async def expel(self, event: dict[str, Any]) -> None:
        await self.close(sockets.CLOSE_REVOKED, "This device was revoked.")

    def _may_signal(self) -> bool:
        now, times = time.monotonic(), self._signalled_at
        if len(times) == _SIGNALS_A_MINUTE and times[0] > now - 60:
            return False
        times.append(now)
        return True

    async def _pass_on(self, sender: UUID, signal: Signal) -> None:
        try:
            await _SIGNALS.run(relay, sender, signal)
        except DatabaseError as error:
            outages.note("Signals cannot be passed on", error)

    async def _catch_up(self) -> None:
        assert self.device
        try:
            halts = await _LANE.run(halts_for, self.device)
        except DatabaseError as error:
            outages.note("Devices may have missed a halt", error)
            halts = []
        for halt in halts:
            await self.send(halt.model_dump_json())
        await self.send(_WAKE)

    def _place_by_lot(self) -> int:
        """Return a random place in line among all the devices that this process serves."""
        layer: Any = self.channel_layer
        return random.randrange(len(layer.groups.get(events.ALL_DEVICES, ())) or 1)

    def _after(self, seconds: float, action: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run the action after a delay, without holding up heartbeats or other news."""

        async def wait_and_act() -> None:
            await asyncio.sleep(seconds)
            await action()

        self._held_back.add(task := asyncio.create_task(wait_and_act()))
        task.add_done_callback(self._held_back.discard)


def _authorization(scope: Any) -> str:
    """Return the socket's credentials, from an offered subprotocol or else from its header.

    A page cannot set a socket's headers, and a token in the address would end up in logs.
    """
    for offer in scope.get("subprotocols", ()):
        if offer.startswith(_TOKEN_PREFIX):
            return f"Bearer {offer.removeprefix(_TOKEN_PREFIX)}"
    return header(scope, b"authorization")


def _welcome(device: Device) -> list[sockets.SiteMessage]:
    presence.arrive(device)
    return [welcome_for(device), *halts_for(device)]
