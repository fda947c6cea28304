"""This module keeps a form that was left open from undoing later changes.

Each form also posts the values that its page first showed.
"""

from typing import Any, TypeVar

from django import forms
from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest, QueryDict

_Row = TypeVar("_Row", bound=Model)


class RememberingField(forms.BoundField):
    """This field has a hidden copy of its first value, by which Django tells if it was changed."""

    def __init__(self, form: forms.BaseForm, field: forms.Field, name: str) -> None:
        super().__init__(form, field, name)
        field.show_hidden_initial = True
        if isinstance(form.data, QueryDict) and self.html_initial_name not in form.data:
            # An empty list is posted as nothing, and a refused page would then take what was just
            # typed for what it first showed.
            form.data = form.data.copy()
            form.data.setlistdefault(self.html_initial_name)


class EditingAdmin(admin.ModelAdmin[_Row]):
    """This admin saves only the fields that the operator changed."""

    def get_form(
        self, request: HttpRequest, obj: _Row | None = None, *more: Any, **options: Any
    ) -> Any:
        usual: Any = super().get_form(request, obj, *more, **options)

        class Editing(usual):  # type: ignore[misc]
            bound_field_class = RememberingField

            def clean(self) -> dict[str, Any]:
                given = super().clean()
                return {name: given[name] for name in given if name in self.changed_data}

        return Editing if obj else usual
