"""This module makes a browser's tab a device, with an owner and a token, if the site allows it."""

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.work import TAB, Hardware
from barnraise_web.accounts.aliases import new_label
from barnraise_web.accounts.browsers import devices_in, guests_in
from barnraise_web.accounts.models import Device, User
from barnraise_web.accounts.services import store_device
from barnraise_web.accounts.tokens import hash_token, new_token
from barnraise_web.infra import events
from barnraise_web.infra.rates import Rate

NEW_GUESTS = Rate("new guests from this address", settings.CROWD, 3_600)
_NAME = "Browser tab"


@transaction.atomic
def open_tab(account: User | None, key: str, address: str) -> tuple[User, str]:
    """Return the account that the browser's tab helps as, and a new token for the tab.

    With no `account`, the tab helps as the browser's guest. The browser's earlier tokens stop
    working, so two of its tabs never compete.
    """
    _require_policy(guest=account is None)
    if account:
        owner = User.objects.select_for_update(no_key=True).get(pk=account.pk)
    else:
        owner = guests_in(key).select_for_update(no_key=True).first() or _new_guest(address)
    if not owner.is_active:
        raise RefusedError(Code.FORBIDDEN, f"The operator has shut {owner.shown_as} out.")
    linked = devices_in(key).filter(revoked_at=None)
    void_tokens(linked)
    token, token_hash = new_token()
    device = linked.filter(owner=owner).first() or store_device(owner, _NAME, token_hash)
    Device.objects.filter(pk=device.pk).update(
        token_hash=token_hash, browser=hash_token(key), kind=TAB, present_until=timezone.now()
    )
    return owner, token


def void_tokens(tabs: QuerySet[Device]) -> None:
    """Make the tabs' tokens stop working, and disconnect the tabs.

    Unlike revoking, this keeps each device, and the trust that it has earned, for next time.
    """
    for device_id in tabs.values_list("pk", flat=True):
        Device.objects.filter(pk=device_id).update(token_hash=new_token()[1])
        events.expel(device_id)


def require_tab_allowed(device: Device, hardware: Hardware) -> None:
    """Refuse a tab that the site's policy bars, and an agent that uses a tab's token.

    Any device that asks for work is checked, since the policy may have changed after it got its
    token.
    """
    if device.browser and not hardware.is_tab:
        raise RefusedError(
            Code.FORBIDDEN,
            "This is a browser tab's token. For an agent, run `barnraise link URL`.",
        )
    if hardware.is_tab:
        _require_policy(device.owner.guest)


def _require_policy(guest: bool) -> None:
    if settings.TAB_POLICY == "off":
        raise RefusedError(
            Code.FORBIDDEN, "This site takes no help from browser tabs. Install the agent to help."
        )
    if guest and settings.TAB_POLICY != "guests":
        raise RefusedError(
            Code.FORBIDDEN, "This site takes no help from guests. Sign in or sign up to help."
        )


def _new_guest(address: str) -> User:
    NEW_GUESTS.spend(address)
    return User.objects.create_user(new_label("Guest"), guest=True)
