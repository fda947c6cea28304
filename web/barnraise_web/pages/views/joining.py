"""These views let people in where sign-up is not open.

They also show the operator's own terms and privacy pages.
"""

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.safestring import mark_safe
from django.views.decorators.cache import never_cache
from markdown_it import MarkdownIt

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts import joining
from barnraise_web.infra.links import absolute_url
from barnraise_web.infra.rates import client_address
from barnraise_web.pages.forms.accounts import MailboxForm
from barnraise_web.pages.guards import public, public_form

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


@public_form
def ask_for_link(request: HttpRequest) -> HttpResponse:
    if not (settings.SIGNUP_DOMAINS and settings.EMAIL_HOST):
        raise RefusedError(Code.NOT_FOUND, "This site sends no links for signing up.")
    form = MailboxForm(request)
    if form.is_valid():
        with form.showing_refusal():
            email = form.cleaned_data["email"]
            joining.ask(email, absolute_url(request), client_address(request))
            messages.success(request, f"A link for signing up is on its way to {email}.")
            return redirect("pages:home")
    return render(request, "account/ask_for_link.html", {"form": form}, status=form.status)


@public
@never_cache
def follow_link(request: HttpRequest, key: str) -> HttpResponse:
    joining.follow_link(request, key)
    return redirect("account_signup")


@public
def notice(request: HttpRequest, name: str) -> HttpResponse:
    if not (text := settings.NOTICES[name]):
        raise RefusedError(Code.NOT_FOUND, f"The operator has published no {name} page.")
    context = {"title": name.capitalize(), "text": mark_safe(_MARKDOWN.render(text))}
    return render(request, "pages/notice.html", context)
