"""Removing guests that came once, handed nothing in, and left."""

from datetime import timedelta

from django.core.cache import cache
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from barnraise_web import dispatch
from barnraise_web.accounts.models import Device, User
from barnraise_web.credit.models import Balance
from barnraise_web.runs.models import Update
from barnraise_web.trust.models import Verdict

AWAY = timedelta(days=1)
_SWEEP_SECONDS = 60
_AT_ONCE = 50
"""The other chores wait for this one."""


def forget_idle_guests() -> None:
    if cache.add("guests-swept", True, _SWEEP_SECONDS):
        for guest_id in list(_idle_guests().values_list("pk", flat=True)[:_AT_ONCE]):
            _forget(guest_id)


@transaction.atomic
def _forget(guest_id: int) -> None:
    # It may have come back, or signed up, since it was listed. Both take this lock.
    User.objects.select_for_update(no_key=True).filter(pk=guest_id).first()
    if guest := _idle_guests().filter(pk=guest_id).first():
        for device in guest.devices.all():
            dispatch.leave(device)
            device.leases.all().delete()
            device.participations.all().delete()
            device.delete()
        guest.delete()


def _idle_guests() -> QuerySet[User]:
    """Credit and verdicts outlive a deleted run's updates. A guest that was shut out stays so."""
    guest = OuterRef("pk")
    traces = (
        Balance.objects.filter(account=guest),
        Device.objects.filter(owner=guest, present_until__gt=timezone.now() - AWAY),
        Update.objects.filter(lease__device__owner=guest),
        Verdict.objects.filter(account=guest),
    )
    return User.objects.filter(*(~Exists(rows) for rows in traces), guest=True, is_active=True)
