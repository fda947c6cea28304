"""Making tokens and recognising them."""

import hashlib
import secrets

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import Device, Token


def new_token() -> tuple[str, str]:
    """A token, and the hash to store. At 256 random bits it needs no salt and no slow hash."""
    token = f"brn_{secrets.token_urlsafe(32)}"
    return token, hash_token(token)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def bearer_of(authorization: str) -> Device | Token | None:
    """What the value of an Authorization header stands for, if it is still valid."""
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer":
        return None
    valid = {"token_hash": hash_token(token.strip()), "owner__is_active": True}
    device = Device.objects.select_related("owner").filter(revoked_at=None, **valid).first()
    return device or Token.objects.select_related("owner").filter(**valid).first()


def is_api_token(bearer: Device | Token) -> bool:
    """Only such a token acts as its owner."""
    return isinstance(bearer, Token) and bearer.kind == Token.Kind.API


def require_bearer(authorization: str) -> Device | Token:
    if bearer := bearer_of(authorization):
        return bearer
    if Device.objects.filter(token_hash=hash_token(authorization.partition(" ")[2])).exists():
        raise RefusedError(
            Code.UNAUTHENTICATED,
            "This device was revoked, or its account closed. To help again, run `barnraise link`.",
        )
    raise RefusedError(
        Code.UNAUTHENTICATED,
        "The site does not know this token: it is mistyped or was revoked. "
        "Run `barnraise link` or `barnraise login` again.",
    )
