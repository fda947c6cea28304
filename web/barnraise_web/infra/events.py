"""Telling sockets what happened, once it is committed. Delivery is best effort."""

from collections.abc import Iterable
from typing import Any

from channels.layers import get_channel_layer
from django.db import transaction

from barnraise.protocol.sockets import SiteMessage
from barnraise_web.infra.layer import InProcessLayer, RedisLayer

ALL_DEVICES = "devices"


def device_group(device_id: object) -> str:
    return f"device.{device_id}"


def run_group(run_id: int) -> str:
    return f"run.{run_id}"


def account_group(user_id: int) -> str:
    return f"account.{user_id}"


def tell(groups: Iterable[str], message: SiteMessage) -> None:
    """Send a message to devices."""
    _send(list(groups), {"type": "relay", "text": message.model_dump_json()})


def changed(group: str) -> None:
    """Tell the pages that watch a run or an account to refresh."""
    _send([group], {"type": "changed"})


def expel(device_id: object) -> None:
    _send([device_group(device_id)], {"type": "expel"})


def _send(groups: list[str], event: dict[str, Any]) -> None:
    def send() -> None:
        layer = get_channel_layer()
        assert isinstance(layer, InProcessLayer | RedisLayer)
        for group in groups:
            layer.post(group, event)

    transaction.on_commit(send, robust=True)
