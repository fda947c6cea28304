"""This module returns a visitor to a page whose button they pressed after it had expired.

What they had typed on the page is kept.
"""

import json
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlencode, urlsplit

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect, QueryDict
from django.shortcuts import render
from django.urls import Resolver404, resolve
from django.utils.http import url_has_allowed_host_and_scheme

from barnraise.protocol.errors import RefusedError
from barnraise_web.infra.content_policy import Handler
from barnraise_web.infra.rates import Rate, client_address
from barnraise_web.infra.sealing import seal, unseal

_DRAFT = "draft"
_KEPT_SECONDS = 3_600
_MAX_DRAFT_LENGTH = 200_000
_READING = ("GET", "HEAD")


def to_sign_in(request: HttpRequest) -> HttpResponseRedirect:
    """Redirect to the sign-in page, which then leads back to the visitor's page.

    Signing in ends in a GET, which the address of a button would refuse, so a button leads back to
    its page.
    """
    if request.method in _READING:
        return redirect_to_login(request.get_full_path())
    if _is_from_a_page(request):
        _keep_draft(request)
        messages.info(request, "Your sign-in had expired, so nothing was changed.")
    return redirect_to_login(_page_behind(request))


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Answer a failed CSRF check, by sending the visitor back to their page if possible.

    A sign-in in another tab outdates the token of every page that is open.
    """
    if _is_from_a_page(request):
        view = request.resolver_match and request.resolver_match.func
        if getattr(view, "needs_account", False) and not request.user.is_authenticated:
            return to_sign_in(request)
        is_kept = hasattr(view, "methods") and _keep_draft(request)
        # A browser that keeps no cookies would go round in circles, and never be told why.
        if request.COOKIES:
            if not is_kept:
                messages.warning(request, "The page had expired. Press the button again.")
            return HttpResponseRedirect(_page_behind(request))
    context = {"back": _page_behind(request)}
    return render(request, "403_csrf.html", context, status=HTTPStatus.FORBIDDEN)


def take_draft(request: HttpRequest) -> None:
    """Hand the page what was typed on it, once."""
    if request.method != "GET" or request.session.get(_DRAFT, [None])[0] != request.path:
        return
    if draft := unseal(request.session.pop(_DRAFT)[1], _DRAFT, _KEPT_SECONDS):
        request.META[_DRAFT] = json.loads(draft)
        messages.warning(request, "Nothing has been changed yet. Press the button again.")


def typed_for(request: HttpRequest, address: str) -> QueryDict | None:
    """Return what was posted to an address, just now or before the visitor was sent back here."""
    if request.method == "POST":
        return request.POST.copy() if request.path == address else None
    posted_to, fields = request.META.get(_DRAFT, (None, ""))
    return QueryDict(fields, mutable=True) if posted_to == address else None


def middleware(respond: Handler) -> Handler:
    """Show an error page for a wrong method, to which Django gives an empty answer.

    This happens when someone opens the address of a button.
    """

    def answer(request: HttpRequest) -> HttpResponseBase:
        response = respond(request)
        is_blank = not getattr(response, "content", True)
        if not (is_blank and response.status_code == HTTPStatus.METHOD_NOT_ALLOWED):
            return response
        context = {"back": _page_behind(request)}
        page = render(request, "405.html", context, status=response.status_code)
        page["Allow"] = response.get("Allow", "")
        return page

    return answer


def _keep_draft(request: HttpRequest) -> bool:
    """Keep the posted fields in the session as a draft, and return whether they were kept.

    Drafts are sealed, since a field may hold a secret, and limited in size and rate, since anyone
    can post.
    """
    fields = [(name, text) for name, texts in request.POST.lists() for text in texts if text]
    draft = json.dumps([request.path, urlencode(fields)])
    if len(draft) <= _MAX_DRAFT_LENGTH:
        with suppress(RefusedError):
            Rate("drafts", settings.CROWD, _KEPT_SECONDS).spend(client_address(request))
            request.session[_DRAFT] = [urlsplit(_page_behind(request)).path, seal(draft, _DRAFT)]
            return True
    return False


def _is_from_a_page(request: HttpRequest) -> bool:
    """Return whether the request was sent by a form on one of the site's own pages.

    Neither a script nor another site may fill in a visitor's forms.
    """
    is_scripted = request.headers.get("Sec-Fetch-Mode", "navigate") != "navigate"
    return bool(_referer(request)) and not (is_scripted or "X-CSRFToken" in request.headers)


def _referer(request: HttpRequest) -> str:
    referer = request.headers.get("Referer", "")
    hosts = {request.get_host(), urlsplit(settings.PUBLIC_URL).netloc}
    return referer if url_has_allowed_host_and_scheme(referer, hosts) else ""


def _page_behind(request: HttpRequest) -> str:
    """Return the page that the request came from, or else the nearest one above its address."""
    address = urlsplit(_referer(request) or request.get_full_path())
    path, query = address.path, address.query
    while path.startswith("/") and not _is_page(path):
        path, query = path.rstrip("/").rpartition("/")[0] + "/", ""
    return (path if path.startswith("/") else "/") + f"?{query}" * bool(query)


def _is_page(path: str) -> bool:
    try:
        return "GET" in getattr(resolve(path).func, "methods", _READING)
    except Resolver404:
        return False
