"""This module fits allauth's OpenID Connect sign-in to the site."""

import logging
from typing import Any

from allauth.account.models import EmailAddress
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.helpers import render_authentication_error
from allauth.socialaccount.models import SocialAccount, SocialLogin
from allauth.socialaccount.providers.openid_connect import views
from django.db import transaction
from django.http import HttpRequest

from barnraise_web.accounts import claiming, joining
from barnraise_web.accounts.models import User

logger = logging.getLogger(__name__)


class Adapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    error_messages = DefaultSocialAccountAdapter.error_messages | {
        "email_taken": "An account has this address already. If it is yours, sign in to it with "
        "its password, and connect %s under Account.",
        "no_password": "Set a password first, or you could not sign in.",
        "no_verified_email": "Confirm an address under Email first.",
        "disconnect_last": "Set a password first, or you could not sign in.",
        "connected_other": "That sign-on belongs to another account here.",
    }

    def is_open_for_signup(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        return joining.is_open() or bool(admitted_address(request, sociallogin))

    def populate_user(self, request: HttpRequest, sociallogin: SocialLogin, data: Any) -> Any:
        """Take only the username and address from the provider. The site needs no real name."""
        wanted = {name: data.get(name) for name in ("username", "email")}
        return super().populate_user(request, sociallogin, wanted)

    @transaction.atomic
    def save_user(self, request: HttpRequest, sociallogin: SocialLogin, form: Any = None) -> Any:
        sociallogin.user = claiming.guest_to_claim(request) or sociallogin.user
        return super().save_user(request, sociallogin, form)

    def on_authentication_error(self, request: HttpRequest, provider: Any, **details: Any) -> None:
        if error := details.get("exception"):
            logger.warning("Signing in with OpenID Connect failed: %.300r", error)


def login(request: HttpRequest, provider_id: str) -> Any:
    """Start signing in through the provider, or show an error page if that fails.

    This view wraps allauth's own, which does not expect the provider to be unreachable.
    """
    try:
        return views.login(request, provider_id)
    except (OSError, KeyError) as error:  # The second: its configuration lacks an endpoint.
        return render_authentication_error(request, provider_id, exception=error)


def admitted_address(request: HttpRequest, sociallogin: SocialLogin) -> str | None:
    vouched = [address.email for address in sociallogin.email_addresses if address.verified]
    return joining.admitted_address(request, vouched)


def may_recover(account: User, email: str) -> bool:
    confirmed = EmailAddress.objects.filter(user=account, email__iexact=email, verified=True)
    return bool(confirmed.exists() or not SocialAccount.objects.filter(user=account).exists())
