"""This module shows a new secret on a page of its own.

That page can be reloaded without making another secret.
"""

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from barnraise_web.infra.sealing import seal, unseal

SHOWN_MINUTES = 10
_COOKIE = "barnraise_secret"


def reveal_at(request: HttpRequest, address: str, secret: str) -> HttpResponse:
    """Redirect to the page that shows the secret.

    The browser carries the secret there in a sealed cookie, so the site stores no copy.
    """
    response = redirect(address)
    response.set_cookie(
        _COOKIE,
        seal(secret, _purpose(request, address)),
        max_age=60 * SHOWN_MINUTES,
        path=address,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Strict",
    )
    return response


def secret_context(request: HttpRequest) -> dict[str, object]:
    sealed = request.COOKIES.get(_COOKIE, "").encode("ascii", "ignore").decode()
    secret = unseal(sealed, _purpose(request, request.path), 60 * SHOWN_MINUTES)
    return {"secret": secret, "minutes": SHOWN_MINUTES}


def _purpose(request: HttpRequest, address: str) -> str:
    """Return the seal's purpose, so that a secret opens only on its page and until sign-out."""
    return f"{address} in {request.session.session_key}"
