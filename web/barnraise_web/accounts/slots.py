"""This module lets one token stand for each GPU of a machine, and each machine of a shared home."""

import re
import secrets

from django.db import transaction

from barnraise.protocol.devices import SLOT_PATTERN
from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise_web.accounts.models import MAX_DEVICES, Device
from barnraise_web.infra import events


def device_in_slot(link: Device, slot: str) -> Device | None:
    """Return the device in this slot of a linked device, or None if it is not allowed.

    The first slot that the site hears of is the linked device itself, and each later one gets a new
    device.
    """
    if slot == link.slot:
        return link
    if link.browser or not re.fullmatch(SLOT_PATTERN, slot):
        return None
    device = link.siblings.select_related("owner").filter(slot=slot).first() or _add(link, slot)
    return device if device and not device.revoked_at else None


@transaction.atomic
def _add(link: Device, slot: str) -> Device | None:
    link = Device.objects.select_for_update().get(pk=link.pk)
    if link.slot in ("", slot):
        link.slot = slot
        link.save(update_fields=["slot"])
        return link
    if known := link.siblings.filter(slot=slot).first():
        return known
    if link.owner.devices.filter(revoked_at=None).count() >= MAX_DEVICES:
        return None
    number = f" #{link.siblings.count() + 2}"
    events.changed(events.account_group(link.owner_id))
    return link.siblings.create(
        owner=link.owner,
        slot=slot,
        name=link.name[: MAX_NAME_LENGTH - len(number)] + number,
        token_hash=secrets.token_hex(32),  # Of no token.
    )
