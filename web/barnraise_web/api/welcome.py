"""This module says what a device is told when it connects or checks in.

After a restart every device does both at once, so the functions here take many devices.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import Exists, QuerySet, Sum

from barnraise.coordination.credit import MILLICREDITS
from barnraise.protocol.sockets import Halt, Welcome
from barnraise_web.accounts.models import Device, User
from barnraise_web.infra.prepared import prepared
from barnraise_web.runs.models import Stop
from barnraise_web.runs.selectors.access import accounts_in_secret
from barnraise_web.runs.services.oversight import halts


class Greeting(NamedTuple):
    welcome: Welcome
    halts: list[Halt]
    """These are the halts in force, as the device's socket may have been down when they came."""


def greetings_for(devices: Sequence[Device]) -> list[Greeting]:
    """Return each device's greeting. This takes one query unless the operator has stopped work."""
    owners = {device.owner_id for device in devices}
    rows = _standing_of(*owners) if len(owners) == 1 else _standings(pk__in=owners)
    credit = {account: millicredits / MILLICREDITS for account, millicredits, _ in rows}
    in_force = halts() if any(stopped for *_, stopped in rows) else []
    heard = halts_heard([(device, in_force) for device in devices])
    return [
        Greeting(_welcome(device, credit), own) for device, own in zip(devices, heard, strict=True)
    ]


def halts_heard(offers: Sequence[tuple[Device, list[Halt]]]) -> list[list[Halt]]:
    """Return those of each device's halts that it may hear of, as a run may be secret."""
    in_secret = cache(accounts_in_secret)

    def may_hear(device: Device, halt: Halt) -> bool:
        accounts = None if halt.run is None else in_secret(halt.run)
        return accounts is None or device.owner_id in accounts

    return [[halt for halt in some if may_hear(device, halt)] for device, some in offers]


def _welcome(device: Device, credit: Mapping[int, float]) -> Welcome:
    return Welcome(
        heartbeat_seconds=settings.HEARTBEAT_SECONDS,
        account=device.owner.username,
        device=device.name,
        credit=credit[device.owner_id],
    )


def _standings(**which: object) -> QuerySet[Any, tuple[int, int, bool]]:
    """Return each account's id and millicredits, and whether anything on the site is stopped."""
    accounts = User.objects.filter(**which).values("pk")
    credited = accounts.annotate(millicredits=Sum("balances__millicredits", default=0))
    return credited.values_list("pk", "millicredits", Exists(Stop.objects.all()))


@prepared
def _standing_of(account_id: int) -> QuerySet[Any, tuple[int, int, bool]]:
    return _standings(pk=account_id)
