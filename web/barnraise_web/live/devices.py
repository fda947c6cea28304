"""A device's socket."""

from typing import Any

from channels.db import database_sync_to_async
from pydantic import ValidationError

from barnraise.protocol import sockets
from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.tokens import bearer_of
from barnraise_web.dispatch import halts_for, may_hear, note_departure, welcome_for
from barnraise_web.infra import events
from barnraise_web.live.base import Consumer
from barnraise_web.live.heartbeats import Heartbeats
from barnraise_web.live.origins import header

_HEARTBEATS = Heartbeats()
_SUBPROTOCOL = "barnraise"
_TOKEN_PREFIX = "bearer."


class DeviceConsumer(Consumer):
    device: Device | None = None

    async def connect(self) -> None:
        bearer = await database_sync_to_async(bearer_of)(_authorization(self.scope))
        if not isinstance(bearer, Device):
            await self.close()
            return
        self.device = bearer
        await self.join(events.ALL_DEVICES, events.device_group(bearer.pk))
        # A browser drops the socket unless one of its offers is taken. The token is never echoed.
        offered = _SUBPROTOCOL in self.scope.get("subprotocols", ())
        await self.accept(_SUBPROTOCOL if offered else None)
        for message in await _welcome(bearer):
            await self.send(message.model_dump_json())

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        assert self.device
        try:
            sockets.Heartbeat.model_validate_json(text_data or "")
        except ValidationError:
            await self.close(sockets.CLOSE_BAD_MESSAGE, "Send a heartbeat, as JSON.")
        else:
            _HEARTBEATS.hear(self.device.pk)

    async def disconnect(self, code: int) -> None:
        """A closed socket is as good as three missed heartbeats. The lease stays valid."""
        if self.device:
            _HEARTBEATS.forget(self.device.pk)
            await database_sync_to_async(note_departure)(self.device)

    async def relay(self, event: dict[str, Any]) -> None:
        message = sockets.FROM_SITE.validate_json(event["text"])
        if isinstance(message, sockets.Halt):
            assert self.device
            if not await database_sync_to_async(may_hear)(self.device, message):
                return
        await self.send(event["text"])

    async def expel(self, event: dict[str, Any]) -> None:
        await self.close(sockets.CLOSE_REVOKED, "This device was revoked.")


def _authorization(scope: Any) -> str:
    """A page cannot set a socket's headers, and a token in the address would end up in logs."""
    for offer in scope.get("subprotocols", ()):
        if offer.startswith(_TOKEN_PREFIX):
            return f"Bearer {offer.removeprefix(_TOKEN_PREFIX)}"
    return header(scope, b"authorization")


@database_sync_to_async
def _welcome(device: Device) -> list[sockets.SiteMessage]:
    presence.arrive(device)
    return [welcome_for(device), *halts_for(device)]
