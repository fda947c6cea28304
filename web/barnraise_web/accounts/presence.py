"""This module tracks which devices are present.

A device is present until it misses three heartbeats.
"""

from collections.abc import Collection
from datetime import datetime, timedelta
from uuid import UUID

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from barnraise.coordination.rounds import MISSED_HEARTBEATS
from barnraise.protocol.peers import PeerMode
from barnraise.protocol.work import Hardware
from barnraise_web.accounts.models import Device
from barnraise_web.infra import events


def let_in() -> QuerySet[Device]:
    return Device.objects.filter(revoked_at=None, owner__is_active=True)


def record_heartbeats(device_ids: Collection[UUID]) -> set[UUID]:
    """Record the devices' heartbeats in one write, and return the ids of any no longer let in."""
    allowed = let_in().filter(pk__in=device_ids)
    if allowed.update(present_until=_deadline()) == len(device_ids):
        return set()
    return set(device_ids) - set(allowed.values_list("pk", flat=True))


def arrive(device: Device, hardware: Hardware | None = None, peers: PeerMode = "none") -> None:
    """Mark the device as present.

    A device that gives its hardware is asking for work, so it also stops resting.
    """
    described: dict[str, object] = {}
    if hardware:
        described = {"kind": hardware.kind, "hardware": hardware.description, "resting": False}
        described["peers"] = peers
        # Its socket's heartbeats usually keep it present, and then there is nothing to write.
        lasting = timezone.now() + timedelta(seconds=1.5 * settings.HEARTBEAT_SECONDS)
        is_known = described.items() <= vars(device).items()
        if is_known and device.present_until and device.present_until > lasting:
            return
        device.peers = peers
    Device.objects.filter(pk=device.pk).update(present_until=_deadline(), **described)
    if not device.present or (hardware and hardware.description != device.hardware):
        events.changed(events.account_group(device.owner_id))


def arrive_together(devices: Collection[Device]) -> None:
    record_heartbeats({device.pk for device in devices})
    for account_id in {device.owner_id for device in devices if not device.present}:
        events.changed(events.account_group(account_id))


def rest(device: Device) -> None:
    Device.objects.filter(pk=device.pk).update(resting=True)


def depart(device: Device) -> None:
    Device.objects.filter(pk=device.pk).update(present_until=timezone.now())
    events.changed(events.account_group(device.owner_id))


def cut_short(slack: timedelta) -> None:
    """Cut back any presence that reaches more than `slack` beyond what a heartbeat grants.

    Such presence is left behind when the site's clock has been put back.
    """
    Device.objects.filter(present_until__gt=_deadline() + slack).update(present_until=_deadline())


def _deadline() -> datetime:
    return timezone.now() + timedelta(seconds=MISSED_HEARTBEATS * settings.HEARTBEAT_SECONDS)
