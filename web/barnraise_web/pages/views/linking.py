"""This module lets a person confirm the code that a terminal shows."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from barnraise.protocol.errors import RefusedError
from barnraise_web.accounts.linking import cancel_link, confirm_link, find_link
from barnraise_web.accounts.models import Device
from barnraise_web.infra.rates import client_address
from barnraise_web.infra.statuses import status_for
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.query import text_in


@signed_in("GET", "POST")
def link(request: SignedInRequest) -> HttpResponse:
    """Following a link only shows who is asking. It takes a POST to let them in."""
    code = text_in(request, "code")
    try:
        if request.method == "POST":
            return (_cancel if "cancel" in request.POST else _confirm)(request, code)
        if code:
            asking = find_link(request.user, code, client_address(request))
            return render(request, "pages/link/confirm.html", {"asking": asking})
    except RefusedError as refusal:
        context = {"code": code, "reason": refusal.reason}
        return render(request, "pages/link/enter.html", context, status=status_for(refusal))
    return render(request, "pages/link/enter.html")


def _cancel(request: SignedInRequest, code: str) -> HttpResponse:
    cancel_link(request.user, code, client_address(request))
    messages.success(request, "The code is cancelled, and nobody can confirm it.")
    return redirect("pages:dashboard")


def _confirm(request: SignedInRequest, code: str) -> HttpResponse:
    linked = confirm_link(request.user, code, client_address(request))
    if isinstance(linked, Device):
        return redirect("pages:device", linked.pk)
    messages.success(request, f"{linked} is signed in. To take its access away, revoke its token.")
    return redirect("pages:dashboard")
