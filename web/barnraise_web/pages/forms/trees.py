"""This module holds the form that attaches an expert to a tree."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.http import HttpRequest

from barnraise.protocol.trees import NewExpert
from barnraise_web.pages.forms.base import NameField, PageForm
from barnraise_web.runs.models import Run


class ExpertForm(PageForm):
    run = forms.TypedChoiceField(coerce=int, label="Your finished fine-tune")
    subject = NameField(help_text="If the tree has this subject, yours is offered in its place.")
    under = forms.ChoiceField(required=False, label="Beneath")

    def __init__(self, request: HttpRequest, runs: Sequence[Run], subjects: Sequence[str]) -> None:
        super().__init__(request, initial={"run": request.GET.get("run")})
        fields: Any = self.fields
        fields["run"].choices = [(run.pk, f"{run.name}, run {run.pk}") for run in runs]
        fields["under"].choices = [("", "The base"), *((name, name) for name in sorted(subjects))]

    def expert(self) -> NewExpert:
        return NewExpert(**self.cleaned_data | {"under": self.cleaned_data["under"] or None})
