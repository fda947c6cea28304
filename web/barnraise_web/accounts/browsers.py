"""This module recognises a browser, so that its tab keeps its device and guest between visits."""

import secrets

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase

from barnraise_web.accounts.models import Device, User
from barnraise_web.accounts.tokens import hash_token

COOKIE = "barnraise_browser"
DISOWNED = "guest_disowned"
"""A session has this key once its visitor has said that the browser's guest was someone else."""
_KEPT_SECONDS = 400 * 86_400  # The most that Chromium allows.


def key_of(request: HttpRequest) -> str | None:
    """Return the secret key that stands for the browser, or None if its cookie holds none.

    As with a token, the site stores only the key's hash.
    """
    return request.get_signed_cookie(COOKIE, default=None)


def new_key() -> str:
    return secrets.token_urlsafe(32)


def remember(response: HttpResponseBase, key: str) -> None:
    response.set_signed_cookie(
        COOKIE,
        key,
        max_age=_KEPT_SECONDS,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )


def devices_in(key: str) -> QuerySet[Device]:
    """Return the devices, revoked or not, of every account and guest that helped from a browser."""
    return Device.objects.filter(browser=hash_token(key))


def guests_in(key: str) -> QuerySet[User]:
    return User.objects.filter(guest=True, pk__in=devices_in(key).values("owner"))


def guest_of(request: HttpRequest) -> User | None:
    """Return the browser's unclaimed guest, if it has one, no matter who is signed in."""
    key = key_of(request)
    return guests_in(key).first() if key else None
