"""This module decides what signing up and signing out do to a browser's tab."""

from typing import Any

from django.db import transaction
from django.http import HttpRequest
from django.urls import reverse

from barnraise_web.accounts import browsers, joining, tabs, wording
from barnraise_web.accounts.models import User


def guest_to_claim(request: HttpRequest) -> User | None:
    """Lock and return the browser's guest, or return None if it has no active one.

    Of two sign-ups at once, the second waits for the lock, and then finds no guest.
    """
    if not (key := browsers.key_of(request)):
        return None
    return browsers.guests_in(key).filter(is_active=True).select_for_update(no_key=True).first()


class Adapter(wording.Adapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return joining.is_open() or bool(joining.admitted_address(request))

    @transaction.atomic
    def save_user(self, request: HttpRequest, user: User, form: Any, commit: bool = True) -> User:
        """Save a new account, by turning the browser's guest into it if there is a guest.

        The guest's ledger, audits, bans and token stay as they are, so nothing has to be moved, and
        signing up escapes nothing.
        """
        if not user.guest:  # Signing up through a provider has found it already.
            user = guest_to_claim(request) or user
        user.guest = False
        super().save_user(request, user, form, commit)
        if commit:
            user.refresh_from_db(fields=["shown_as"])
        return user

    def get_reauthentication_methods(self, user: User) -> list[dict[str, str]]:
        """Return the ways for the user to prove who they are, or offer to set a password.

        On a site without mail, allauth would just refuse an account that signs in only through a
        provider.
        """
        instead = {"id": "set_password", "url": reverse("account_set_password")}
        instead["description"] = "Set a password"
        return super().get_reauthentication_methods(user) or [instead]

    def logout(self, request: HttpRequest) -> None:
        """Sign the user out, and void the token of their tab in this browser.

        Otherwise the next person at a shared computer would find a page that holds a live token.
        """
        if request.user.is_authenticated and (key := browsers.key_of(request)):
            tabs.void_tokens(browsers.devices_in(key).filter(owner=request.user.pk))
        super().logout(request)
