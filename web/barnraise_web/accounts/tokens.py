"""This module makes tokens and recognises them."""

import hashlib
import secrets

from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import Device, Token
from barnraise_web.accounts.slots import device_in_slot


def new_token() -> tuple[str, str]:
    """Return a new token, and the hash to store.

    The token has 256 random bits, so it needs no salt and no slow hash.
    """
    token = f"brn_{secrets.token_urlsafe(32)}"
    return token, hash_token(token)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def bearer_of(authorization: str) -> Device | Token | None:
    """Return the device or token that an Authorization header names, or None if it is not valid."""
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer":
        return None
    token, _, slot = token.strip().partition("/")
    valid = {"token_hash": hash_token(token), "owner__is_active": True}
    linked = Device.objects.select_related("owner").filter(revoked_at=None, unconfirmed=False)
    device = linked.filter(**valid).first()
    if slot:
        return device and device_in_slot(device, slot)
    if device:
        return device
    tokens = Token.objects.select_related("owner").exclude(expires_at__lte=timezone.now())
    return tokens.filter(**valid).first()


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


def require_bearer(authorization: str) -> Device | Token:
    if bearer := bearer_of(authorization):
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
