"""Gathering heartbeats, so that the database gets one write for all of them."""

import asyncio
import logging
from uuid import UUID

from channels.db import database_sync_to_async
from django.conf import settings
from django.db import DatabaseError

from barnraise_web.accounts.presence import record_heartbeats
from barnraise_web.infra import events

logger = logging.getLogger(__name__)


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
                await _write(heard)
            except DatabaseError:
                logger.exception("Heartbeats could not be recorded")


@database_sync_to_async
def _write(heard: set[UUID]) -> None:
    for device_id in record_heartbeats(heard):
        events.expel(device_id)
