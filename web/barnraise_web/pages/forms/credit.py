"""These forms spend credit and manage teams."""

import uuid
from decimal import Decimal

from django import forms

from barnraise.coordination.credit import MILLICREDITS
from barnraise.protocol.limits import MAX_DESCRIPTION_LENGTH
from barnraise_web.credit.spending import MAX_MILLICREDITS
from barnraise_web.pages.forms.accounts import TokenForm
from barnraise_web.pages.forms.base import EditingForm, NameField, PageForm, ProseField


class SpendingForm(PageForm):
    key = forms.UUIDField(
        widget=forms.HiddenInput,
        initial=uuid.uuid4,
        error_messages=dict.fromkeys(["required", "invalid"], "Open the page again."),
    )
    credit = forms.DecimalField(
        min_value=Decimal(1) / MILLICREDITS,
        max_value=MAX_MILLICREDITS // MILLICREDITS,
        decimal_places=3,
    )

    @property
    def millicredits(self) -> int:
        return int(self.cleaned_data["credit"] * MILLICREDITS)


class TeamForm(EditingForm):
    name = NameField()
    description = ProseField(required=False, max_length=MAX_DESCRIPTION_LENGTH, rows=4)
    is_open = forms.BooleanField(required=False, initial=True, label="Anyone can join")


class TeammateForm(PageForm):
    name = forms.CharField(max_length=40)


class EnrolmentForm(PageForm):
    name = NameField(label="The token's name", help_text="Such as the lab's. Only you see it.")
    days = TokenForm.base_fields["days"]
