"""This module fits allauth's two-factor sign-in to the site."""

from typing import Any

from allauth.core import context
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.mfa.models import Authenticator
from allauth.mfa.totp.forms import ActivateTOTPForm
from allauth.mfa.totp.internal.auth import clear_totp_secret
from django.core.exceptions import ValidationError
from django.db import transaction

from barnraise_web.accounts import mail
from barnraise_web.accounts.models import User
from barnraise_web.infra.sealing import seal, unseal

_PENDING = "pending second factor"


class Adapter(DefaultMFAAdapter):  # type: ignore[misc]
    error_messages = DefaultMFAAdapter.error_messages | {
        "add_email_blocked": "Turn off two-factor sign-in first. Turn it on again once you have "
        "confirmed the new address.",
        "cannot_generate_recovery_codes": "Turn on two-factor sign-in first.",
        "incorrect_code": "That code is wrong, or has been used. Give the app's next one, or a "
        "recovery code.",
        "unverified_email": "Confirm your addresses under Email first, or remove those that you "
        "cannot confirm.",
    }

    def get_totp_label(self, user: User) -> str:
        return f"{user.username}@{self.request.get_host().rsplit(':', 1)[0]}"

    def encrypt(self, text: str) -> str:
        return seal(text, "second factors")

    def decrypt(self, encrypted_text: str) -> str:
        if (text := unseal(encrypted_text, "second factors")) is None:
            raise ValidationError(
                "The site's secret key has changed, so it cannot check your codes. Ask the "
                "operator to turn off your two-factor sign-in."
            )
        return text


class SetUpForm(ActivateTOTPForm):  # type: ignore[misc]
    """This form keeps one encrypted key in the session until two-factor sign-in is turned on.

    Left alone, allauth draws a key each time the page loads, and stores it in the clear.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        session = context.request.session
        clear_totp_secret(context.request)
        self.secret: str = unseal(session.get(_PENDING, ""), _PENDING) or self.secret
        session[_PENDING] = seal(self.secret, _PENDING)

    def clean_code(self) -> str:
        code: str = super().clean_code()
        del context.request.session[_PENDING]  # Turning it on a second time takes a new key.
        return code


@transaction.atomic
def turn_off(account: User) -> bool:
    """Turn off the account's two-factor sign-in, and return whether it was on.

    An operator does this when someone is locked out, and the account is told by mail.
    """
    if not Authenticator.objects.filter(user=account).delete()[0]:
        return False
    mail.post(
        account.email,
        "Two-factor sign-in is off",
        f"An operator turned off two-factor sign-in for {account.username}. You can turn it on "
        "again under Account. If you did not ask for this, change your password, and tell them.",
    )
    return True
