"""This module gathers heartbeats, so that the database gets one write for all of them."""

import asyncio
from uuid import UUID

from django.conf import settings
from django.db import Error as DatabaseError

from barnraise_web.accounts.presence import record_heartbeats
from barnraise_web.infra import events, outages
from barnraise_web.infra.lanes import Lane


class Heartbeats:
    def __init__(self) -> None:
        self._lane = Lane("heartbeats")  # Behind a storm of new sockets, they would come too late.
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
                await self._lane.run(_write, heard)
            except DatabaseError as error:
                outages.note("Heartbeats cannot be recorded", error)


def _write(heard: set[UUID]) -> None:
    for device_id in record_heartbeats(heard):
        events.expel(device_id)
