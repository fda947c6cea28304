"""This module gets a token from a site, and keeps it."""

import time
from collections.abc import Callable
from contextlib import closing, suppress

from barnraise.client.credentials import Credentials, save_credentials
from barnraise.client.transport import Transport
from barnraise.protocol.devices import Done
from barnraise.protocol.errors import BarnraiseError, Code, RefusedError, UnreachableError
from barnraise.protocol.linking import (
    DeviceToken,
    Identity,
    LinkOffer,
    LinkStart,
    LinkStatus,
    NewDevice,
    Purpose,
)

_OVERLOAD_SECONDS = 120


def token_by_code(url: str, start: LinkStart, show: Callable[[LinkOffer], None]) -> str:
    """Show a code, and wait until someone confirms it on the site."""
    with closing(Transport(url, overload_seconds=_OVERLOAD_SECONDS)) as site:
        offer = site.post("link/", LinkOffer, start)
        show(offer)
        deadline = time.monotonic() + offer.expires_in_seconds
        while time.monotonic() < deadline:
            time.sleep(offer.poll_seconds)
            with suppress(UnreachableError):
                status = site.post("link/poll/", LinkStatus, DeviceToken(token=offer.token))
                if status.confirmed:
                    return start.held if status.kept and start.held else offer.token
    raise BarnraiseError("Nobody confirmed the code in time. Run the command again for a new one.")


def device_token(url: str, account_token: str, machine: NewDevice) -> str:
    """Trade a person's token for one that only this device has."""
    with closing(Transport(url, account_token, _OVERLOAD_SECONDS)) as site:
        return site.post("devices/", DeviceToken, machine).token


def identity_of(credentials: Credentials) -> Identity | None:
    """Return whom the token belongs to, or None if the site refuses it."""
    with (
        closing(Transport(credentials.url, credentials.token, _OVERLOAD_SECONDS)) as site,
        suppress(RefusedError),
    ):
        return site.get("me/", Identity)
    return None


def leave_site(linked: Credentials, force: bool) -> str:
    """Revoke this machine's devices, and say how that went. With `force`, it raises nothing."""
    try:
        with closing(Transport(linked.url, linked.token)) as site:
            site.delete("device/", Done)
    except (BarnraiseError, OSError) as error:
        was_revoked = isinstance(error, RefusedError) and error.code == Code.UNAUTHENTICATED
        if not (was_revoked or force):
            raise BarnraiseError(
                f"{error} This machine is still linked. "
                "To forget the link without telling the site, run `barnraise unlink --force`."
            ) from None
        if not was_revoked:
            return f"Could not tell the site. Revoke this device at {linked.url}/dashboard/."
    return f"Unlinked from {linked.url}. Your credit stays there."


def keep_token(purpose: Purpose, url: str, token: str) -> Identity:
    with closing(Transport(url, token)) as site:
        identity = site.get("me/", Identity)
    if purpose == "login" and identity.kind != "api":
        raise BarnraiseError(
            f"That token is only for devices. Make an API token at {site.url}/dashboard/."
        )
    save_credentials(purpose, Credentials(url=site.url, token=token.strip()))
    return identity
