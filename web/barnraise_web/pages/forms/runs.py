"""A recipe as a form. `parse_recipe` judges the values, so its limits are stated only once."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.http import HttpRequest

from barnraise.protocol.methods import METHODS
from barnraise.protocol.plan import PRESETS
from barnraise.protocol.recipe import Recipe, parse_recipe
from barnraise_web.pages.forms.base import NameField, PageForm
from barnraise_web.pages.forms.trust import ACCESS_CHOICES

_SECTIONS = {
    "size": "model",
    "tokens": "training",
    "tokenizer": "data",
    "context": "data",
    "batch": "training",
    "learning_rate": "training",
}
_FIELD_OF_KEY = {f"{section}.{name}": name for name, section in _SECTIONS.items()} | {
    "data.files": "uploads",
    "model": "size",
}
_ADVANCED = ("tokens", "tokenizer", "context", "batch", "learning_rate", "method", "audits")


def _setting(help_text: str) -> forms.CharField:
    widget = forms.TextInput(attrs={"placeholder": "Automatic"})
    return forms.CharField(required=False, max_length=30, help_text=help_text, widget=widget)


class RunForm(PageForm):
    uploads = forms.MultipleChoiceField(error_messages={"required": "Choose at least one file."})
    size = forms.ChoiceField(choices=[(size, size) for size in PRESETS])
    name = NameField(required=False, label="Name (optional)")
    access = forms.ChoiceField(required=False, choices=ACCESS_CHOICES, label="Who can help")
    tokens = _setting("How much to train on, over all devices.")
    tokenizer = forms.ChoiceField(
        required=False,
        choices=[("", "Automatic"), ("bytes", "Bytes"), ("bpe", "BPE, learnt from your text")],
        help_text="How text is cut into tokens.",
    )
    context = _setting("The tokens that the model sees at once.")
    batch = _setting("Sequences in each step of a device.")
    learning_rate = _setting("At its peak, such as 0.001.")
    method = forms.ChoiceField(
        required=False,
        choices=[("", "Automatic"), *((name, name) for name in METHODS if name != "default")],
        help_text="Published methods, for comparison.",
    )
    audits = forms.ChoiceField(
        required=False,
        choices=[("", "On"), ("off", "Off")],
        help_text="Without them, cheats go unseen and credit counts in this project only.",
    )

    def __init__(self, request: HttpRequest, file_names: Sequence[str], size: str) -> None:
        super().__init__(request, initial={"uploads": file_names, "size": size})
        self.offer("uploads", file_names)

    def clean_tokens(self) -> str:
        tokens: str = self.cleaned_data["tokens"]
        return tokens.replace(",", "").replace(" ", "")

    def recipe(self) -> Recipe:
        given = self.cleaned_data
        files = list(dict.fromkeys(given["uploads"]))
        table: dict[str, Any] = {"name": given["name"] or None, "data": {"files": files}}
        for name, section in _SECTIONS.items():
            if given[name]:
                table.setdefault(section, {})[name] = given[name]
        trust = {"access": given["access"] or "open", "audits": not given["audits"]}
        return parse_recipe(table | {"method": given["method"] or {}, "trust": trust})

    def add_reason(self, reason: str) -> None:
        """A reason starts with the recipe's key, which says where on the form it belongs."""
        key, _, rest = reason.partition(": ")
        field = _FIELD_OF_KEY.get(key)
        self.add_error(field, rest[:1].upper() + rest[1:] if field else reason)

    @property
    def advanced(self) -> list[forms.BoundField]:
        return [self[name] for name in _ADVANCED]

    @property
    def advanced_in_use(self) -> bool:
        return any(field.value() for field in self.advanced)
