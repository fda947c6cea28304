"""This module makes tokens and recognises them."""

import hashlib
import secrets
from collections.abc import Callable

from django.db.models import QuerySet
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts import presence
from barnraise_web.accounts.models import Device, Token
from barnraise_web.accounts.slots import device_in_slot
from barnraise_web.infra.prepared import prepared

Finder = Callable[[str], list[Device]]


def new_token() -> tuple[str, str]:
    """Return a new token, and the hash to store.

    The token has 256 random bits, so it needs no salt and no slow hash.
    """
    token = f"brn_{secrets.token_urlsafe(32)}"
    return token, hash_token(token)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def linked_devices() -> QuerySet[Device]:
    """Return the devices whose tokens are valid, with their owners."""
    return presence.let_in().filter(unconfirmed=False).select_related("owner")


@prepared
def devices_with(token_hash: str) -> QuerySet[Device]:
    return linked_devices().filter(token_hash=token_hash)


def bearer_of(authorization: str, find: Finder = devices_with) -> Device | Token | None:
    """Return the device or token that an Authorization header names, or None if it is not valid.

    A route can give its own way to `find` a linked device, which reads more in the same query.
    """
    token_hash, slot = _named_in(authorization)
    device = next(iter(find(token_hash)), None)
    if slot:
        return device and device_in_slot(device, slot)
    if device:
        return device
    tokens = Token.objects.select_related("owner").exclude(expires_at__lte=timezone.now())
    return tokens.filter(token_hash=token_hash, owner__is_active=True).first()


def devices_of(authorizations: list[str]) -> list[Device | None]:
    """Return the device that each Authorization header names, with one query for them all."""
    named = list(map(_named_in, authorizations))
    links = {link.token_hash: link for link in linked_devices().filter(token_hash__in=dict(named))}
    found = ((links.get(token_hash), slot) for token_hash, slot in named)
    return [device_in_slot(link, slot) if link and slot else link for link, slot in found]


def _named_in(authorization: str) -> tuple[str, str]:
    """Return the hash of a header's token, and its slot. Another scheme gives no token's hash."""
    scheme, _, token = authorization.partition(" ")
    token, _, slot = token.strip().partition("/")
    return hash_token(token) if scheme.lower() == "bearer" else "", slot


def is_api_token(bearer: Device | Token) -> bool:
    """Return whether the bearer is an API token, the only kind that acts as its owner."""
    return isinstance(bearer, Token) and bearer.kind == Token.Kind.API


def require_scope(token: Token, scope: Token.Scope) -> None:
    if Token.Scope.values.index(token.scope) < Token.Scope.values.index(scope):
        raise RefusedError(
            Code.FORBIDDEN,
            f"This needs a token with the scope {scope}, and this one has {token.scope}. "
            "Make another on your dashboard.",
        )


def require_bearer(authorization: str, find: Finder = devices_with) -> Device | Token:
    if bearer := bearer_of(authorization, find):
        return bearer
    token_hash = hash_token(authorization.partition(" ")[2].partition("/")[0])
    if Token.objects.filter(token_hash=token_hash, expires_at__lte=timezone.now()).exists():
        raise RefusedError(
            Code.UNAUTHENTICATED, "This token has expired. Make another on your dashboard."
        )
    if device := Device.objects.filter(token_hash=token_hash).first():
        if device.unconfirmed and not device.revoked_at:
            raise RefusedError(
                Code.UNCONFIRMED,
                "The site was restored from a backup. Confirm this device on your dashboard, "
                "and it will go on by itself.",
            )
        raise RefusedError(
            Code.UNAUTHENTICATED,
            "This device was revoked, or its account closed. "
            "To help again, run `barnraise link URL`.",
        )
    raise RefusedError(
        Code.UNAUTHENTICATED,
        "The site does not know this token: it is mistyped or was revoked. "
        "Run `barnraise link URL` or `barnraise login URL` again.",
    )
