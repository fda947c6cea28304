"""Making and revoking a person's tokens."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.wording import counted
from barnraise_web.accounts import services
from barnraise_web.accounts.models import Token
from barnraise_web.infra.links import absolute_url
from barnraise_web.pages.forms.accounts import TokenForm
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.teams import enrolling
from barnraise_web.teams.selectors import linked_by


@signed_in("GET", "POST")
def create(request: SignedInRequest) -> HttpResponse:
    form = TokenForm(request)
    if form.is_valid():
        with form.showing_refusal():
            given = form.cleaned_data
            kind, scope = Token.Kind(given["kind"]), Token.Scope(given["scope"] or "read")
            token = services.create_token(request.user, kind, given["name"], scope, given["days"])
            # No redirect: that would mean keeping the token somewhere until the next request.
            context = {
                "token": token,
                "kind": kind,
                "scope": scope,
                "site_url": absolute_url(request),
            }
            return render(request, "pages/token/made.html", context)
    return render(request, "pages/token/new.html", {"form": form}, status=form.status)


@signed_in("GET", "POST")
def revoke(request: SignedInRequest, token_id: int) -> HttpResponse:
    if not (token := request.user.tokens.filter(pk=token_id).first()):
        raise RefusedError(Code.NOT_FOUND, "You have no such token. It may have been revoked.")
    if request.method != "POST":
        context = {"token": token, "machines": linked_by(token).count()}
        return render(request, "pages/token/revoke.html", context)
    devices = enrolling.revoke(token, with_machines="with_machines" in request.POST)
    also = f" and {counted(len(devices), 'device')}" if devices else ""
    messages.success(request, f"Revoked {token.name}{also}.")
    return redirect("pages:dashboard")
