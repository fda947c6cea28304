"""This module decides which devices may link to each other."""

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from barnraise.protocol.peers import PeerMode
from barnraise_web.accounts.models import Device
from barnraise_web.runs.selectors.access import still_welcome
from barnraise_web.runs.selectors.progress import seated
from barnraise_web.runs.splitting.selectors import present_placements

ENOUGH_TO_SHARE = 4
"""Links would save the site little in a run with fewer devices than this."""


def usable(mode: PeerMode) -> PeerMode:
    return mode if settings.PEERS and (mode != "relay" or settings.TURN_ADDRESS) else "none"


def linkable(run_id: int) -> QuerySet[Device]:
    """Return the devices that are in the run now, and whose volunteers allow links."""
    seats = seated().filter(still_welcome(), run__pk=run_id).values("device")
    hosts = present_placements(run_id).values("device")
    devices = Device.objects.filter(present_until__gt=timezone.now(), revoked_at=None)
    return devices.filter(Q(pk__in=seats) | Q(pk__in=hosts)).exclude(peers="none")
