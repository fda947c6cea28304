"""This module does the database's work for devices' sockets, in batches and on one thread.

Arrivals, heartbeats and departures are therefore written in the order in which they are sent there.
"""

import asyncio
from uuid import UUID

from django.conf import settings
from django.db import Error as DatabaseError

from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.tokens import devices_of
from barnraise_web.api.welcome import Greeting, greetings_for, halts_heard
from barnraise_web.coordinator import dispatch
from barnraise_web.infra import events, outages
from barnraise_web.infra.lanes import Batch, Lane
from barnraise_web.infra.layer import site_layer

_LANE = Lane("device-sockets")


class Heartbeats:
    def __init__(self) -> None:
        self._heard: set[UUID] = set()
        self._writer: asyncio.Task[None] | None = None

    def hear(self, device_id: UUID) -> None:
        self._heard.add(device_id)
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write_soon())

    def forget(self, device_id: UUID) -> None:
        self._heard.discard(device_id)

    async def _write_soon(self) -> None:
        while self._heard:
            await asyncio.sleep(settings.HEARTBEAT_SECONDS / 4)
            heard, self._heard = self._heard, set()
            try:
                await _LANE.run(_write, heard)
            except DatabaseError as error:
                outages.note("Heartbeats cannot be recorded", error)


def _write(heard: set[UUID]) -> None:
    for device_id in presence.record_heartbeats(heard):
        events.expel(device_id)


def _arrive(devices: list[Device]) -> list[Greeting]:
    presence.arrive_together(devices)
    return greetings_for(devices)


def _depart(devices: list[Device]) -> list[None]:
    """Note the departure of each device that has not opened another socket here since."""
    for device in devices:
        if events.device_group(device.pk) not in site_layer().groups:
            dispatch.note_departure(device)
    return [None] * len(devices)


HEARTBEATS = Heartbeats()
RECOGNISING, ARRIVING = Batch(_LANE, devices_of), Batch(_LANE, _arrive)
GREETING, HALTING = Batch(_LANE, greetings_for), Batch(_LANE, halts_heard)
# Each departure has queries of its own, and a long batch of them would hold up the others.
DEPARTING = Batch(_LANE, _depart, most=50)
