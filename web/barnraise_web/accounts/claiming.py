"""What signing up and signing out do to a browser's tab."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from django.db import transaction
from django.http import HttpRequest

from barnraise_web.accounts import browsers, tabs
from barnraise_web.accounts.models import User


class Adapter(DefaultAccountAdapter):  # type: ignore[misc]
    @transaction.atomic
    def save_user(self, request: HttpRequest, user: User, form: Any, commit: bool = True) -> User:
        """The browser's guest becomes the account, so nothing moves and nothing is escaped.

        Its ledger, audits, bans and token stay as they are. Of two sign-ups at once, the second
        waits for the lock, finds no guest, and gets an account of its own.
        """
        if key := browsers.key_of(request):
            guests = browsers.guests_in(key).filter(is_active=True)
            user = guests.select_for_update(no_key=True).first() or user
        user.guest = False
        super().save_user(request, user, form, commit)
        if commit:
            user.refresh_from_db(fields=["shown_as"])
        return user

    def logout(self, request: HttpRequest) -> None:
        """Or the next person at a shared computer would find a page that holds a live token."""
        if request.user.is_authenticated and (key := browsers.key_of(request)):
            tabs.void_tokens(browsers.devices_in(key).filter(owner=request.user.pk))
        super().logout(request)
