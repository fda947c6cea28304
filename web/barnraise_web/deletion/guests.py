"""This module removes guests.

A guest ends when someone signs in and takes it over, or when it leaves with nothing handed in.
"""

from datetime import timedelta

from django.core.cache import cache
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from barnraise_web.accounts.models import Device, User
from barnraise_web.accounts.services import revoke_device
from barnraise_web.audits.models import Audit, Verdict
from barnraise_web.coordinator import dispatch
from barnraise_web.credit import services as credit
from barnraise_web.credit.models import Balance
from barnraise_web.inference.serving.models import Fee, Service
from barnraise_web.inference.serving.paying import record_fee
from barnraise_web.runs.models import Run, Update

AWAY = timedelta(days=1)
_SWEEP_SECONDS = 60
_AT_ONCE = 50
"""A sweep forgets at most this many guests, because the other chores wait for it."""


def why_kept_apart(guest: User) -> str:
    """Return why no account may take the guest over by signing in, or "" if one may.

    The reason is worded to follow the guest's name. On a shared computer, taking such a guest over
    would put a stranger's record on the account, and without that record the guest would escape its
    bans.
    """
    if not guest.is_active:
        return "was shut out by the operator"
    if guest.verdicts.filter(reversed=False).exists():
        return "has failed an audit"
    if Audit.objects.filter(author__owner=guest, disputed=True, closed_at=None).exists():
        return "has an audit in dispute"
    return "is kept out of a run" if Run.objects.filter(barred=guest).exists() else ""


@transaction.atomic
def take_over(account: User, guest_id: int) -> bool:
    """Give the account the guest's work, credit and device, whose token goes on working."""
    guest = User.objects.select_for_update(no_key=True).filter(pk=guest_id, guest=True).first()
    if not guest or why_kept_apart(guest):
        return False
    # A browser has one device for each account. The guest's stays if it is at work.
    for tab in guest.devices.filter(revoked_at=None).exclude(browser=""):
        if own := account.devices.filter(browser=tab.browser, revoked_at=None).first():
            revoke_device(own if tab.present else tab)
    guest.devices.update(owner=account)
    guest.verdicts.update(account=account)
    credit.hand_over(guest.pk, account.pk)
    _hand_over_fees(guest, account)
    guest.delete()
    return True


def _hand_over_fees(guest: User, account: User) -> None:
    """Give the account the guest's fees from served models, and its share of future fees."""
    for fee in Fee.objects.filter(account=guest):
        record_fee(fee.run_id, account.pk, fee.kind, fee.millicredits, fee.day)
        fee.delete()
    for service in Service.objects.select_for_update():
        if share := service.shares.pop(str(guest.pk), None):
            service.shares[str(account.pk)] = service.shares.get(str(account.pk), 0) + share
            service.save(update_fields=["shares"])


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
    """Return the guests that have been away for a day and have no update, credit or verdict.

    Credit and verdicts are checked too, because they outlive a deleted run's updates. A guest that
    was shut out is not returned, so that it stays shut out.
    """
    guest = OuterRef("pk")
    traces = (
        Balance.objects.filter(account=guest),
        Device.objects.filter(owner=guest, present_until__gt=timezone.now() - AWAY),
        Update.objects.filter(lease__device__owner=guest),
        Verdict.objects.filter(account=guest),
    )
    return User.objects.filter(*(~Exists(rows) for rows in traces), guest=True, is_active=True)
