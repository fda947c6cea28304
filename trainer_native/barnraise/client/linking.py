"""Getting a token from a site, and keeping it."""

import time
from collections.abc import Callable
from contextlib import closing, suppress

from barnraise.client.credentials import Credentials, save_credentials
from barnraise.client.transport import Transport
from barnraise.protocol.errors import BarnraiseError, RefusedError, UnreachableError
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
                if site.post("link/poll/", LinkStatus, DeviceToken(token=offer.token)).confirmed:
                    return offer.token
    raise BarnraiseError("Nobody confirmed the code in time. Run the command again for a new one.")


def device_token(url: str, account_token: str, name: str) -> str:
    """Trade a person's token for one that only this device has."""
    with closing(Transport(url, account_token, _OVERLOAD_SECONDS)) as site:
        return site.post("devices/", DeviceToken, NewDevice(name=name)).token


def is_valid(credentials: Credentials) -> bool:
    with closing(Transport(credentials.url, credentials.token)) as site, suppress(RefusedError):
        return bool(site.get("me/", Identity))
    return False


def keep_token(purpose: Purpose, url: str, token: str) -> Identity:
    with closing(Transport(url, token)) as site:
        identity = site.get("me/", Identity)
    if purpose == "login" and identity.kind != "api":
        raise BarnraiseError(
            f"That token is only for devices. Make an API token at {site.url}/dashboard/."
        )
    save_credentials(purpose, Credentials(url=site.url, token=token.strip()))
    return identity
