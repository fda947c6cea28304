"""This module holds the base classes and the fields that the forms share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from django import forms
from django.http import HttpRequest
from pydantic import TypeAdapter, ValidationError

from barnraise.protocol.errors import RefusedError
from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.messages import UNREADABLE, Name
from barnraise_web.infra.editing import RememberingField
from barnraise_web.infra.statuses import status_for
from barnraise_web.pages.returning import typed_for

_NAME = TypeAdapter[str](Name)


class PageForm(forms.Form):
    """A page's form binds itself to what was posted.

    The form shows a service's refusal as its own error, and keeps the input.
    """

    def __init__(self, request: HttpRequest, **options: Any) -> None:
        typed, self._is_posted = typed_for(request, request.path), request.method == "POST"
        if typed is not None and not self._is_posted and typed.keys().isdisjoint(self.base_fields):
            typed = None  # It was another of the page's buttons.
        super().__init__(typed, **options)
        self._refusal: RefusedError | None = None

    def is_valid(self) -> bool:
        """Return whether the form was posted just now and has no errors.

        What was typed before a sign-in is only shown, and acting on it takes another press.
        """
        return self._is_posted and super().is_valid()

    @contextmanager
    def showing_refusal(self) -> Iterator[None]:
        try:
            yield
        except RefusedError as refusal:
            self._refusal = refusal
            for line in refusal.reason.splitlines():
                self.add_reason(line)

    def offer(self, name: str, choices: Iterable[str]) -> None:
        field: Any = self.fields[name]
        field.choices = [(choice, choice) for choice in choices]

    def add_reason(self, reason: str) -> None:
        self.add_error(None, reason)

    @property
    def status(self) -> int:
        """Return the HTTP status for the response that shows the form."""
        if self._refusal:
            return status_for(self._refusal)
        return HTTPStatus.BAD_REQUEST if self._is_posted and self.errors else HTTPStatus.OK


class EditingForm(PageForm):
    """An editing form posts the values that the page showed, as well as the new ones.

    A page that was left open therefore undoes no later change.
    """

    bound_field_class = RememberingField

    def changes(self) -> dict[str, Any]:
        return {name: self._changed_value(name) for name in self.changed_data}

    def outcome(self) -> dict[str, Any]:
        """Return the values that are stored now, with the form's changes on top."""
        return {shown.name: shown.initial for shown in self} | self.changes()

    def _changed_value(self, name: str) -> Any:
        """Return a changed field's new value.

        Each checkbox of a list counts by itself, so one that was ticked elsewhere stays ticked.
        """
        given = self.cleaned_data[name]
        if not isinstance(given, list):
            return given
        shown = forms.MultipleHiddenInput().value_from_datadict(
            self.data, self.files, self.add_initial_prefix(name)
        )
        kept = [item for item in self.initial[name] if item in given or item not in shown]
        return list(dict.fromkeys(kept + [item for item in given if item not in shown]))


class NameField(forms.CharField):
    """This field accepts the same names as the API."""

    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=MAX_NAME_LENGTH, **options)

    def clean(self, value: Any) -> str:
        name: str = super().clean(value)
        try:
            return name and _NAME.validate_python(name)
        except ValidationError:
            raise forms.ValidationError(f"{UNREADABLE}.") from None


class ProseField(forms.CharField):
    def __init__(self, rows: int = 6, **options: Any) -> None:
        super().__init__(widget=forms.Textarea(attrs={"rows": rows}), **options)

    def to_python(self, value: Any) -> str:
        # Browsers count a line break as one character against the limit, and then send two.
        return (super().to_python(value) or "").replace("\r\n", "\n")
