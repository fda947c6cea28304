"""These forms take people's decisions about a run's safety.

They choose what to heal and who has access, and carry what people write to the operator and what
the operator answers.
"""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.http import HttpRequest

from barnraise.protocol.limits import MAX_PROBE_LENGTH, MAX_TOKENS
from barnraise.protocol.recipe import ACCESS_MEANINGS, Access
from barnraise_web.pages.forms.base import EditingForm, NameField, PageForm, ProseField
from barnraise_web.projects.models import Project
from barnraise_web.projects.oversight import MAX_STATEMENT_LENGTH

_MAX_LINES_LENGTH = 20_000
_MAX_PART_LENGTH = 4_096
_IN_A_PRIVATE_PROJECT: dict[Access, str] = {
    "invited": "Private while the project is. If it is made public, anyone can take the models",
    "open": "Private while the project is. If it is made public, anyone can also help, and so read "
    "the training data",
}


def _round(label: str) -> forms.IntegerField:
    return forms.IntegerField(required=False, min_value=1, max_value=2**31 - 1, label=label)


class HealForm(PageForm):
    accounts = forms.MultipleChoiceField(required=False)
    first = _round("From round")
    last = _round("To round")
    bar = forms.BooleanField(
        required=False, initial=True, label="Keep the chosen accounts out of this run from now on"
    )
    every_path = forms.BooleanField(
        required=False,
        initial=True,
        label="Take their work out of the other paths too",
        help_text="Only if you choose no rounds, since each path counts its own.",
    )

    def __init__(self, request: HttpRequest, accounts: Sequence[str]) -> None:
        super().__init__(request)
        self.offer("accounts", accounts)

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        first, last = given.get("first"), given.get("last")
        if not (self.errors or given["accounts"] or first or last):
            raise forms.ValidationError("Choose accounts, rounds, or both.")
        if first and last and first > last:
            raise forms.ValidationError("The first round comes after the last.")
        return given | {"every_path": given["every_path"] and not (first or last)}


class WithdrawalForm(PageForm):
    file = forms.ChoiceField()
    part = forms.CharField(
        required=False,
        max_length=_MAX_PART_LENGTH,
        label="File within it (optional)",
        help_text="For a folder or an archive, such as cats/12.jpg.",
    )
    lines = forms.CharField(
        required=False,
        max_length=_MAX_LINES_LENGTH,
        label="Lines (optional)",
        help_text="Where the records start, such as 3, 120-180. Leave it empty for all of them.",
    )

    def __init__(self, request: HttpRequest, files: Sequence[str]) -> None:
        super().__init__(request)
        self.offer("file", files)


class ForkForm(PageForm):
    name = NameField()
    tokens = forms.IntegerField(min_value=1, max_value=MAX_TOKENS, label="More tokens to train on")


class AccessField(forms.ChoiceField):
    """This field shows the choices of access as radio buttons.

    A menu would hide or cut off what each choice gives away.
    """

    widget = forms.RadioSelect

    def __init__(self, **options: Any) -> None:
        super().__init__(choices=ACCESS_MEANINGS, label="Who can see and help the run", **options)


def explain_access(form: PageForm, project: Project) -> None:
    """In a private project, a run's own access matters only if the project is made public."""
    if project.private:
        field: Any = form.fields["access"]
        field.choices = ACCESS_MEANINGS | _IN_A_PRIVATE_PROJECT


class AccessForm(EditingForm):
    access = AccessField()

    @property
    def shown_access(self) -> str:
        """Return the hidden input that records which access the page showed.

        A template that lays the radio buttons out itself must add this input.
        """
        return self["access"].as_hidden(only_initial=True)


class StatementForm(PageForm):
    text = ProseField(max_length=MAX_STATEMENT_LENGTH)

    def __init__(self, request: HttpRequest, label: str) -> None:
        super().__init__(request)
        self.fields["text"].label = label


class ProbeForm(PageForm):
    prompt = ProseField(max_length=MAX_PROBE_LENGTH, strip=False, rows=2)
    text = ProseField(
        max_length=MAX_PROBE_LENGTH, strip=False, rows=2, label="Text that must not follow it"
    )
