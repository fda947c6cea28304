"""These views make and revoke a person's tokens."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.wording import counted
from barnraise_web.accounts import services
from barnraise_web.accounts.models import Token
from barnraise_web.accounts.teams import enrolling
from barnraise_web.accounts.teams.models import Team
from barnraise_web.accounts.teams.selectors import linked_by
from barnraise_web.accounts.tokens import hash_token
from barnraise_web.infra.links import absolute_url
from barnraise_web.pages.forms.accounts import TokenForm
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.revealing import reveal_at, secret_context


@signed_in("GET", "POST")
def create(request: SignedInRequest) -> HttpResponse:
    form = TokenForm(request)
    if form.is_valid():
        with form.showing_refusal():
            given = form.cleaned_data
            kind, scope = Token.Kind(given["kind"]), Token.Scope(given["scope"] or "read")
            token = services.create_token(request.user, kind, given["name"], scope, given["days"])
            return reveal(request, token)
    return render(request, "pages/token/new.html", {"form": form}, status=form.status)


def reveal(request: SignedInRequest, secret: str) -> HttpResponse:
    token = request.user.tokens.get(token_hash=hash_token(secret))
    return reveal_at(request, reverse("pages:token", args=[token.pk]), secret)


@signed_in("GET")
def show(request: SignedInRequest, token_id: int) -> HttpResponse:
    context = {
        "token": (token := _own_token(request, token_id)),
        "team": Team.objects.filter(tokens__token=token).first(),
        "site_url": absolute_url(request),
    }
    return render(request, "pages/token/made.html", context | secret_context(request))


@signed_in("GET", "POST")
def revoke(request: SignedInRequest, token_id: int) -> HttpResponse:
    token = _own_token(request, token_id)
    if request.method != "POST":
        context = {"token": token, "machines": linked_by(token).count()}
        return render(request, "pages/token/revoke.html", context)
    devices = enrolling.revoke(token, with_machines="with_machines" in request.POST)
    also = f" and {counted(len(devices), 'device')}" if devices else ""
    messages.success(request, f"Revoked {token.name}{also}.")
    return redirect("pages:dashboard")


def _own_token(request: SignedInRequest, token_id: int) -> Token:
    if token := request.user.tokens.filter(pk=token_id).first():
        return token
    raise RefusedError(Code.NOT_FOUND, "You have no such token. It may have been revoked.")
