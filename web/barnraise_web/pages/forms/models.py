"""These forms extend a run, merge models, attach an expert, and ask a model a question."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.http import HttpRequest

from barnraise.protocol.limits import MAX_BLENDED, MAX_PROMPT_LENGTH, MAX_TOKENS
from barnraise.protocol.resources import NewBlend
from barnraise.protocol.trees import NewExpert
from barnraise_web.pages.forms.base import NameField, PageForm, ProseField
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.prompts import usual_temperature


class ExtensionForm(PageForm):
    tokens = forms.IntegerField(min_value=1, max_value=MAX_TOKENS, label="More tokens to train on")


class BlendForm(PageForm):
    runs = forms.TypedMultipleChoiceField(coerce=int, required=False)
    name = NameField(required=False, label="Name (optional)")

    def __init__(self, request: HttpRequest, candidates: Sequence[Run]) -> None:
        super().__init__(request)
        self._candidates = candidates
        self.offer("runs", [str(run.pk) for run in candidates])
        for run in candidates:
            attributes = {"aria-label": f"Weight of {run.name}", "placeholder": "Weight"}
            self.fields[f"weight-{run.pk}"] = forms.FloatField(
                required=False, min_value=0.01, max_value=2, widget=forms.NumberInput(attributes)
            )

    @property
    def picks(self) -> list[tuple[Run, bool, forms.BoundField]]:
        chosen = self["runs"].value() or []
        return [(run, str(run.pk) in chosen, self[f"weight-{run.pk}"]) for run in self._candidates]

    def clean(self) -> dict[str, Any]:
        if not 2 <= len(self.cleaned_data.get("runs", [])) <= MAX_BLENDED:
            raise forms.ValidationError(f"Tick 2 to {MAX_BLENDED} runs.")
        return self.cleaned_data

    def blend(self) -> NewBlend:
        given = self.cleaned_data
        weights = [given[f"weight-{run}"] or 1 / len(given["runs"]) for run in given["runs"]]
        return NewBlend(name=given["name"] or None, runs=given["runs"], weights=weights)


class QuestionForm(PageForm):
    prompt = ProseField(rows=3, max_length=MAX_PROMPT_LENGTH, strip=False)
    system = ProseField(rows=2, max_length=MAX_PROMPT_LENGTH, required=False, label="System prompt")
    temperature = forms.FloatField(
        min_value=0, max_value=2, help_text="At 0 it always takes the likeliest token."
    )
    picture = forms.FileField(widget=forms.FileInput({"accept": "image/*"}))

    def __init__(self, request: HttpRequest, run: Run, initial: dict[str, Any]) -> None:
        usual = {"temperature": usual_temperature(run)}
        super().__init__(request, files=request.FILES or None, initial=usual | initial)
        wanted = {"pictures": ["picture"], "text": ["prompt", "temperature"]}.get(
            run.plan.kind, ["prompt", "system", "temperature"]
        )
        self.fields = {name: self.fields[name] for name in wanted}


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
