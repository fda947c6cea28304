"""Recognising a browser, so that its tab keeps its device, and its guest, between visits."""

import secrets

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase

from barnraise_web.accounts.models import Device, User
from barnraise_web.accounts.tokens import hash_token

COOKIE = "barnraise_browser"
DISOWNED = "guest_disowned"
"""In a session: its visitor has said that the browser's guest was someone else."""
_KEPT_SECONDS = 400 * 86_400  # The most that Chromium allows.


def key_of(request: HttpRequest) -> str | None:
    """A secret that stands for the browser. As with a token, only its hash is stored."""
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
    """Of every account and guest that has helped from the browser, revoked or not."""
    return Device.objects.filter(browser=hash_token(key))


def guests_in(key: str) -> QuerySet[User]:
    return User.objects.filter(guest=True, pk__in=devices_in(key).values("owner"))


def guest_of(request: HttpRequest) -> User | None:
    """The browser's unclaimed guest, whoever is signed in."""
    key = key_of(request)
    return guests_in(key).first() if key else None
