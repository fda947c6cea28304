"""These forms manage a project's settings and people."""

from typing import Any

from django import forms

from barnraise.protocol.limits import MAX_DESCRIPTION_LENGTH
from barnraise.protocol.members import MAX_ADDRESS_LENGTH, MAX_HUB_TOKEN_LENGTH
from barnraise.protocol.resources import NewProject
from barnraise_web.pages.forms.base import EditingForm, NameField, PageForm, ProseField
from barnraise_web.projects.models import Role
from barnraise_web.runs.notices.models import MAX_URL_LENGTH

_ROLES = [
    (Role.HELPER, "Helper: sees private runs, and lends devices"),
    (Role.EDITOR, "Editor: also manages files and runs"),
    (Role.ADMIN, "Admin: also manages people and settings"),
]


class ProjectForm(EditingForm):
    name = NameField()
    description = ProseField(
        required=False,
        max_length=MAX_DESCRIPTION_LENGTH,
        help_text="Tell volunteers what the model is for, and where the text comes from.",
    )
    private = forms.BooleanField(
        required=False,
        help_text="Only its members and the site's operators see it, and only members' devices "
        "help it.",
    )

    def project(self) -> NewProject:
        return NewProject(**self.cleaned_data)


class HubTokenForm(PageForm):
    token = forms.CharField(
        label="Hugging Face token",
        max_length=MAX_HUB_TOKEN_LENGTH,
        widget=forms.PasswordInput(attrs={"autocomplete": "off"}),
        help_text="Give one that can only read. The project's editors can fetch whatever it opens.",
    )


class WebhookForm(PageForm):
    url = forms.CharField(
        label="Address",
        max_length=MAX_URL_LENGTH,
        widget=forms.URLInput,
        help_text="Gets a signed POST when a run finishes, fails, stalls, diverges or is healed.",
    )


class DeletionForm(PageForm):
    confirm = forms.CharField(max_length=200, widget=forms.TextInput(attrs={"autocomplete": "off"}))

    def __init__(self, *arguments: Any, path: str) -> None:
        super().__init__(*arguments)
        self.fields["confirm"].label = f"To confirm, type {path}"


class RoleForm(EditingForm):
    role = forms.ChoiceField(choices=_ROLES)


class InvitationForm(PageForm):
    to = forms.RegexField(
        r"^[^\x00-\x1f]+\Z",
        strip=True,
        label="Account or email address",
        max_length=MAX_ADDRESS_LENGTH,
        help_text="They get a link by mail, and can accept or decline.",
    )
    role = forms.ChoiceField(choices=_ROLES)
