"""This module holds allauth's forms to the site's rules on email addresses."""

from typing import Any

from allauth.account import forms as account_forms
from allauth.account.adapter import get_adapter
from allauth.core import context
from allauth.socialaccount import forms as provider_forms
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest

from barnraise.protocol.errors import RefusedError
from barnraise_web.accounts import joining, oidc
from barnraise_web.accounts.models import User


class _AdmittingForm(account_forms.BaseSignupForm):  # type: ignore[misc]
    """This form makes whoever was let in by an email address sign up with that address.

    The address then counts as confirmed.
    """

    admitted: str | None = None

    def hold_to(self, admitted: str | None) -> None:
        if not admitted and not joining.is_open():
            raise PermissionDenied  # It was withdrawn since the view looked.
        if admitted:
            self.admitted = self.initial["email"] = admitted
            self.fields["email"].disabled = True

    @transaction.atomic
    def try_save(self, request: HttpRequest) -> Any:
        if self.admitted:
            try:
                joining.use_up(self.admitted)
            except RefusedError as refusal:
                raise PermissionDenied(refusal.reason) from None
            get_adapter().stash_verified_email(request, self.admitted)
        return super().try_save(request)


class PasswordSignupForm(_AdmittingForm, account_forms.SignupForm):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.hold_to(joining.admitted_address(context.request))


class ProviderSignupForm(_AdmittingForm, provider_forms.SignupForm):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.hold_to(oidc.admitted_address(context.request, self.sociallogin))


class ResetForm(account_forms.ResetPasswordForm):  # type: ignore[misc]
    users: list[User]

    def clean_email(self) -> str:
        """Check the address, and keep only the accounts that may be recovered by it.

        An account that signs in through the provider is recovered only by an address that the
        account has confirmed. Otherwise someone could sign up with another's address, wait for its
        owner to take the account by a reset, and still get in through the provider.
        """
        email: str = super().clean_email()
        self.users = [user for user in self.users if oidc.may_recover(user, email)]
        return email
