"""These forms make a token, and ask for a sign-up link."""

from django import forms

from barnraise.protocol.members import MAX_ADDRESS_LENGTH
from barnraise_web.accounts.models import Token
from barnraise_web.pages.forms.base import NameField, PageForm


class TokenForm(PageForm):
    name = NameField(help_text="To tell it from your other tokens. Only you see it.")
    kind = forms.ChoiceField(
        label="What it is for", choices=Token.Kind.choices, initial=Token.Kind.API
    )
    scope = forms.ChoiceField(
        required=False,
        choices=Token.Scope.choices,
        initial=Token.Scope.WRITE,
        help_text="What a script may do with it. A token for linking devices can do nothing else.",
    )
    days = forms.IntegerField(
        required=False,
        min_value=1,
        max_value=3_650,
        label="Days until it expires (optional)",
        help_text="Leave this empty for a token that works until you revoke it.",
    )


class MailboxForm(PageForm):
    email = forms.EmailField(max_length=MAX_ADDRESS_LENGTH)
