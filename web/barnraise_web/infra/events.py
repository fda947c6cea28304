"""This module tells sockets what happened, once it is committed. Delivery is best effort."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db import transaction

from barnraise.protocol.sockets import SiteMessage, Wake
from barnraise_web.infra.layer import site_layer

ALL_DEVICES = "devices"


def device_group(device_id: object) -> str:
    return f"device.{device_id}"


def run_group(run_id: int) -> str:
    return f"run.{run_id}"


def account_group(user_id: int) -> str:
    return f"account.{user_id}"


def tell(groups: Iterable[str], message: SiteMessage) -> None:
    """Send a message to devices."""
    event = {"type": "relay", "text": message.model_dump_json()}
    _send([(group, event | {"to_all": group == ALL_DEVICES}) for group in groups])


def wake_in_turn(device_ids: Iterable[object]) -> None:
    """Wake the devices in order. After the first few, each hears a moment after the one before."""
    event = {"type": "relay", "text": Wake().model_dump_json()}
    _send([(device_group(id_), event | {"place": place}) for place, id_ in enumerate(device_ids)])


def changed(group: str) -> None:
    """Tell the pages that watch a run or an account to refresh."""
    _send([(group, {"type": "changed"})])


def expel(device_id: object) -> None:
    _send([(device_group(device_id), {"type": "expel"})])


def _send(events: Sequence[tuple[str, dict[str, Any]]]) -> None:
    def send() -> None:
        layer = site_layer()
        for group, event in events:
            layer.post(group, event)

    transaction.on_commit(send, robust=True)
