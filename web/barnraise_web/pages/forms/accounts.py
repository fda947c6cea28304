"""Devices and tokens."""

from django import forms

from barnraise_web.accounts.models import Token
from barnraise_web.pages.forms.base import NameField, PageForm


class DeviceForm(PageForm):
    name = NameField(help_text="Shown on the pages of the runs that it helps.")


class TokenForm(PageForm):
    name = NameField(help_text="To tell it from your other tokens. Only you see it.")
    kind = forms.ChoiceField(
        label="What it is for", choices=Token.Kind.choices, initial=Token.Kind.API
    )
