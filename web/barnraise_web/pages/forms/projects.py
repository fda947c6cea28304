"""A project's name and description."""

from barnraise.protocol.limits import MAX_DESCRIPTION_LENGTH
from barnraise.protocol.resources import NewProject
from barnraise_web.pages.forms.base import NameField, PageForm, ProseField


class ProjectForm(PageForm):
    name = NameField()
    description = ProseField(
        required=False,
        max_length=MAX_DESCRIPTION_LENGTH,
        help_text="Tell volunteers what the model is for, and where the text comes from.",
    )

    def project(self) -> NewProject:
        return NewProject(**self.cleaned_data)
