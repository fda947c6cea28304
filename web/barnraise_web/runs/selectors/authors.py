"""This module says whose work a lease is, whether one device did it or a pipeline."""

from django.db.models import Q, QuerySet

from barnraise_web.accounts.models import Device, User
from barnraise_web.runs.models import Hand, Lease


def shares_of(lease: Lease) -> dict[Device, float]:
    """Return the lease's authors, each with its share of the work."""
    if not lease.pipeline_data:
        return {lease.device: 1}
    return {hand.device: hand.share for hand in lease.hands.select_related("device__owner")}


def done_by(devices: QuerySet[Device]) -> Q:
    """Return a filter for the updates that these devices made, alone or in a pipeline."""
    hands = Hand.objects.filter(device__in=devices)
    return Q(lease__device__in=devices) | Q(lease__in=hands.values("lease"))


def done_by_accounts(accounts: QuerySet[User]) -> Q:
    return done_by(Device.objects.filter(owner__in=accounts))
