"""This module says what a device is told when it connects or checks in."""

from django.conf import settings

from barnraise.protocol.sockets import Halt, Welcome
from barnraise_web.accounts.models import Device
from barnraise_web.credit.selectors import credit_of
from barnraise_web.runs.selectors.access import is_secret_from
from barnraise_web.runs.services.oversight import halts


def halts_for(device: Device) -> list[Halt]:
    """Return the halts in force that the device may hear of.

    Its socket may have been down when the operator stopped its work.
    """
    return [halt for halt in halts() if may_hear(device, halt)]


def may_hear(device: Device, halt: Halt) -> bool:
    """Return whether the device may hear of the halt.

    A halt is sent to every device, and names its run, which may be secret.
    """
    return halt.run is None or not is_secret_from(device.owner_id, halt.run)


def welcome_for(device: Device) -> Welcome:
    return Welcome(
        heartbeat_seconds=settings.HEARTBEAT_SECONDS,
        account=device.owner.username,
        device=device.name,
        credit=credit_of(device.owner_id),
    )
