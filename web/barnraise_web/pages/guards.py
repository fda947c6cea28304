"""This module guards every view.

Its decorators check the request's method, require signing in, and show refusals as pages.
"""

from collections.abc import Callable
from functools import wraps
from http import HTTPStatus
from typing import Any

from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from barnraise.protocol.errors import RefusedError
from barnraise_web.accounts.models import User
from barnraise_web.infra.statuses import status_for
from barnraise_web.pages import returning

View = Callable[..., HttpResponseBase]

_HEADINGS: dict[int, str] = {
    HTTPStatus.FORBIDDEN: "Not allowed",
    HTTPStatus.NOT_FOUND: "Not found",
    HTTPStatus.CONFLICT: "Not possible now",
    HTTPStatus.TOO_MANY_REQUESTS: "Too many attempts",
}


class SignedInRequest(HttpRequest):
    user: User


def public(view: View) -> View:
    """Guard the view of a page that anyone can read."""
    return _taking(["GET", "HEAD"], _showing_refusals(view))


def public_form(view: View) -> View:
    """Guard the view of a form that anyone can fill in."""
    return _taking(["GET", "HEAD", "POST"], _showing_refusals(view))


def signed_in(*methods: str) -> Callable[[View], View]:
    """Return a guard for a page that needs signing in, and that takes these methods.

    The view gets a `SignedInRequest`, and browsers keep no copy of the page.
    """
    allowed = [*methods, "HEAD"] if "GET" in methods else list(methods)

    def guard(view: View) -> View:
        return _taking(allowed, never_cache(_needing_account(_showing_refusals(view))))

    return guard


def _taking(methods: list[str], view: View) -> View:
    guarded: View = require_http_methods(methods)(view)
    vars(guarded)["methods"] = methods  # So that nobody is sent back to a button's address.
    return guarded


def _needing_account(view: View) -> View:
    @wraps(view)
    def answer(request: HttpRequest, **where: Any) -> HttpResponseBase:
        if not request.user.is_authenticated:
            return returning.to_sign_in(request)
        return view(request, **where)

    vars(answer)["needs_account"] = True
    return answer


def _showing_refusals(view: View) -> View:
    @wraps(view)
    def answer(request: HttpRequest, **where: Any) -> HttpResponseBase:
        returning.take_draft(request)
        try:
            return view(request, **where)
        except RefusedError as refusal:
            status = status_for(refusal)
            heading = _HEADINGS.get(status, "That did not work")
            context = {"status": status, "heading": heading, "reason": refusal.reason}
            return render(request, "pages/refused.html", context, status=status)

    return answer
