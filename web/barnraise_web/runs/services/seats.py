"""This module gives a device one of a run's seats. `coordination.seats` has the rules."""

import random
from contextlib import suppress
from uuid import UUID

from django.core.cache import cache
from django.db.models import Exists, OuterRef
from django.utils import timezone
from redis import RedisError

from barnraise.coordination.seats import SEATS, Seat, choose_leaver, turn_seconds
from barnraise.coordination.states import LeaseState
from barnraise_web.accounts.models import Device
from barnraise_web.runs.models import Lease, Participant, Run
from barnraise_web.runs.selectors.progress import round_seconds, seated
from barnraise_web.runs.services.locking import announce


def claim_turn(run_id: int) -> bool:
    """Return True to one caller in each turn of a full run.

    While Redis is away, no seat turns over.
    """
    key = f"turn:{run_id}"
    with suppress(RedisError):
        return key not in cache and cache.add(key, True, turn_seconds(round_seconds(run_id)))
    return False


def take_seat(run: Run, device: Device, has_turn: bool) -> Participant | None:
    """Seat the device and return its participant, or None if the run has no seat for it.

    The caller must hold the run's lock.
    """
    participant = run.participants.filter(device=device).first()
    if participant and participant.stage != Participant.Stage.LEFT:
        return participant
    if len(seats := _seats_of(run)) >= SEATS:
        if not (leaver := choose_leaver(seats, has_turn, random.random())):
            return None
        # An overdue lease of its stays valid, as it would if the device had only gone silent.
        run.participants.filter(device=UUID(leaver.device)).update(stage=Participant.Stage.LEFT)
    announce(run)
    participant = participant or Participant(run=run, device=device)
    participant.joined_at = timezone.now()
    participant.save()
    return participant


def _seats_of(run: Run) -> list[Seat]:
    now = timezone.now()
    out = Lease.objects.filter(
        device=OuterRef("device"), state=LeaseState.ISSUED, overdue_at__gt=now
    )
    places = seated().filter(run=run).annotate(working=Exists(out))
    return [
        Seat(str(device), bool(until and until > now), working)
        for device, until, working in places.values_list(
            "device", "device__present_until", "working"
        )
    ]
