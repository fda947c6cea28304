"""This module gives a browser's tab its token, and its guest to whoever signs in there."""

from typing import Any

from allauth.account.signals import user_logged_in
from django.contrib import messages
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from barnraise.protocol.errors import RefusedError
from barnraise.protocol.messages import Problem
from barnraise_web.accounts import browsers, tabs
from barnraise_web.accounts.models import User
from barnraise_web.deletion.guests import take_over
from barnraise_web.infra.rates import client_address
from barnraise_web.infra.statuses import status_for


@require_POST
@never_cache
def tab_device(request: HttpRequest) -> JsonResponse:
    account = request.user if request.user.is_authenticated else None
    key = browsers.key_of(request) or browsers.new_key()
    try:
        owner, token = tabs.open_tab(account, key, client_address(request))
    except RefusedError as refusal:
        problem = Problem(code=refusal.code, reason=refusal.reason)
        return JsonResponse(problem.model_dump(), status=status_for(refusal))
    response = JsonResponse({"token": token, "account": owner.shown_as})
    browsers.remember(response, key)
    return response


@require_POST
def disown(request: HttpRequest) -> HttpResponse:
    """Note that the browser's guest was someone else, and go on to the sign-in page.

    People do this before signing in on a shared computer. The sign-in page checks where `next`
    leads.
    """
    request.session[browsers.DISOWNED] = True
    return redirect(reverse("account_login", query=request.GET))


@receiver(user_logged_in)
def take_over_guest(request: HttpRequest, user: User, **_: Any) -> None:
    """Give the browser's guest to the account that has signed in, unless it was disowned.

    The signal comes from allauth once every factor has been given, after a password or a provider.
    """
    guest = None if request.session.get(browsers.DISOWNED) else browsers.guest_of(request)
    if guest and take_over(user, guest.pk):
        messages.success(request, f"The work and credit of {guest.shown_as} are now yours.")
