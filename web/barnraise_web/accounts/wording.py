"""This module puts allauth's errors, messages, labels and mail in the site's own words.

The wording of allauth's pages is in templates.
"""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.core import context as current
from django import forms
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from barnraise_web.accounts import mail
from barnraise_web.infra.links import absolute_url

_WRONG_PAIR = "No account has that name or address with that password."
_STALE_LINK = "This link has expired, or has been used. Ask for another."
_TOO_MANY = "Too many attempts. Wait a few minutes, then try again."
_KEEP_MAIN = "Make another address your main one first."
_CONFIRM_FIRST = "Confirm that address first."
_ERRORS = {
    "account_inactive": "The site's operator has closed this account.",
    "cannot_remove_primary_email": _KEEP_MAIN,
    "duplicate_email": "Your account has this address already.",
    "email_password_mismatch": _WRONG_PAIR,
    "email_taken": "An account has this address already. If it is yours, reset its password.",
    "enter_current_password": "That is not your password.",
    "incorrect_code": "That code is wrong. Give the one in the newest mail.",
    "incorrect_password": "That is not your password.",
    "invalid_login": "Give your username or your email address.",
    "invalid_or_expired_key": _STALE_LINK,
    "invalid_password_reset": _STALE_LINK,
    "max_email_addresses": "An account can have %d addresses. Remove one first.",
    "rate_limited": _TOO_MANY,
    "too_many_login_attempts": _TOO_MANY,
    "unknown_email": "No account has this address.",
    "unverified_primary_email": _CONFIRM_FIRST,
    "username_blacklisted": "That name is reserved. Choose another.",
    "username_password_mismatch": _WRONG_PAIR,
    "username_taken": "That name is taken. Choose another.",
}
_MESSAGES = {
    "account_connected": "Single sign-on is connected.",
    "account_connected_other": "That sign-on belongs to another account here.",
    "account_connected_updated": "Single sign-on is connected.",
    "account_disconnected": "Single sign-on is disconnected.",
    "cannot_delete_primary_email": _KEEP_MAIN,
    "email_confirmation_failed": "Another account has confirmed {email}, so this one cannot.",
    "email_confirmation_sent": "A link that confirms {email} is on its way there.",
    "email_confirmed": "{email} is confirmed.",
    "email_deleted": "Removed {email}.",
    "logged_in": "Signed in as {user}.",
    "logged_out": "Signed out.",
    "login_code_sent": "A code is on its way to {recipient}.",
    "password_changed": "Your password is changed.",
    "password_set": "Your password is set.",
    "primary_email_set": "That is now your main address.",
    "process_expired": "That took too long. Start again.",
    "recovery_codes_generated": "You have new recovery codes.",
    "totp_activated": "Two-factor sign-in is on.",
    "totp_deactivated": "Two-factor sign-in is off.",
    "unverified_primary_email": _CONFIRM_FIRST,
}
_CONFIRMATION = (
    "Confirm your address",
    "The account {user} on {site} gave this address. To confirm it, open:\n\n{activate_url}",
)
_MAILS = {
    "account_already_exists": (
        "You have an account already",
        "Someone tried to sign up on {site} with this address, which has an account there. If you "
        "have lost its password, open:\n\n{password_reset_url}",
    ),
    "email_confirmation": _CONFIRMATION,
    "email_confirmation_signup": _CONFIRMATION,
    "login_code": ("Your code", "Give this code on {site}, in the next few minutes:\n\n{code}"),
    "password_reset_key": (
        "Reset your password",
        "To choose a new password for {user} on {site}, open:\n\n{password_reset_url}",
    ),
    "unknown_account": (
        "No account has this address",
        "Someone asked to reset a password on {site}, but no account there can be reached by this "
        "address. To make one, open:\n\n{signup_url}",
    ),
}
_LABELS = {
    "code": "Code",
    "login": "Username or email",
    "oldpassword": "Your password now",
    "password2": "The same again",
    "remember": "Stay signed in",
}


class Adapter(DefaultAccountAdapter):  # type: ignore[misc]
    error_messages = DefaultAccountAdapter.error_messages | _ERRORS

    def add_message(
        self,
        request: HttpRequest,
        level: int,
        message_template: str | None = None,
        message_context: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if text := _MESSAGES.get(_name_of(message_template or "")):
            options["message"] = text.format_map(message_context or {})
        super().add_message(request, level, message_template, message_context, **options)

    def send_mail(self, template_prefix: str, email: str, context: dict[str, Any]) -> None:
        """Queue the mail as a job, so that a mail server that is down fails no request."""
        subject, body = _MAILS[_name_of(template_prefix)]
        body = body.format_map(context | {"site": absolute_url(current.request)})
        mail.post(email, subject, f"{body}\n\nIf that was not you, ignore this mail.")

    def get_reauthentication_methods(self, user: Any) -> list[dict[str, str]]:
        ways = {
            "reauthenticate": "Give my password",
            "reauthenticate_by_code": "Mail me a code",
            "mfa_reauthenticate": "Give my app's code",
        }
        offered = super().get_reauthentication_methods(user)
        return [way | {"description": ways.get(way["id"], way["description"])} for way in offered]


def reword(form: forms.Form) -> forms.Form:
    """Put a form's labels, help and errors in the site's words, and return the form.

    This is done just before the form is shown, since allauth has no setting for its forms' words.
    """
    for shown in form:
        shown.field.widget.attrs.pop("placeholder", None)  # They repeat the labels.
        shown.label = _LABELS.get(shown.name, str(shown.label).capitalize())
        if shown.name in ("password", "oldpassword"):
            address = reverse("account_reset_password")
            shown.help_text = format_html('<a href="{}">I have lost it</a>', address)
    if form.has_error("password2") and not form.has_error("password2", "required"):
        form.errors["password2"] = form.error_class(["The two passwords differ."])
    return form


def _name_of(template: str) -> str:
    return template.rpartition("/")[2].removesuffix(".txt")
