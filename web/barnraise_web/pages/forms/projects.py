"""A project's name and description."""

from typing import Any

from django import forms

from barnraise.protocol.limits import MAX_DESCRIPTION_LENGTH
from barnraise.protocol.resources import NewProject
from barnraise_web.pages.forms.base import NameField, PageForm


class _ProseField(forms.CharField):
    widget = forms.Textarea(attrs={"rows": 6})

    def to_python(self, value: Any) -> str:
        # Browsers count a line break as one character against the limit, and then send two.
        return (super().to_python(value) or "").replace("\r\n", "\n")


class ProjectForm(PageForm):
    name = NameField()
    description = _ProseField(
        required=False,
        max_length=MAX_DESCRIPTION_LENGTH,
        help_text="Tell volunteers what the model is for, and where the text comes from.",
    )

    def project(self) -> NewProject:
        return NewProject(**self.cleaned_data)
