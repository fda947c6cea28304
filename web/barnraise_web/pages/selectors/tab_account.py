"""This module finds the account that a browser's tab helps as, and what it has earned."""

from dataclasses import dataclass

from django.db.models import Max, Sum
from django.http import HttpRequest
from django.utils import timezone

from barnraise_web.accounts import browsers
from barnraise_web.accounts.models import Device, User
from barnraise_web.credit.models import Award
from barnraise_web.credit.selectors import wealth_of


@dataclass(frozen=True)
class TabAccount:
    account: User
    earned: int
    """The browser's tab has earned this many millicredits since its page was opened."""
    wealth: dict[str, int]


def newest_award() -> int:
    """Return the id of the newest award, after which a page starts to count its tab's credit."""
    newest: int = Award.objects.aggregate(newest=Max("pk", default=0))["newest"]
    return newest


def tab_account(request: HttpRequest, after_award: int) -> TabAccount | None:
    """Return the account of the tab at work, or else the one that a new tab would help as."""
    key = browsers.key_of(request)
    tabs = browsers.devices_in(key) if key else Device.objects.none()
    working = tabs.filter(present_until__gt=timezone.now()).select_related("owner").first()
    signed_in = request.user if isinstance(request.user, User) else None
    if not (account := working.owner if working else signed_in or browsers.guest_of(request)):
        return None
    awards = Award.objects.filter(
        pk__gt=after_award, balance__account=account, device__in=tabs, void=False
    )
    # In this order, an award that comes between the two leaves the total above the tab's part.
    earned = awards.aggregate(sum=Sum("millicredits", default=0))["sum"]
    return TabAccount(account, earned, wealth_of(account.pk))
