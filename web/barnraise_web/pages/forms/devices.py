"""These forms edit a device's name and settings."""

from typing import Any

from django import forms
from django.http import HttpRequest

from barnraise.protocol.preferences import Preferences
from barnraise_web.pages.forms.base import EditingForm, NameField


def _limit(label: str, help_text: str = "") -> forms.FloatField:
    widget = forms.NumberInput(attrs={"placeholder": "No limit"})
    return forms.FloatField(label=label, help_text=help_text, required=False, widget=widget)


def _switch(label: str) -> forms.BooleanField:
    return forms.BooleanField(label=label, required=False)


class DeviceForm(EditingForm):
    name = NameField(help_text="Shown on the pages of the runs that it helps.")


class SettingsForm(EditingForm):
    """This form edits a device's settings, and leaves `Preferences` to check their ranges."""

    cpu_percent = forms.IntegerField(label="Processors, in %")
    gpu_percent = forms.IntegerField(label="Each GPU's time, in %")
    memory_gb = _limit("Memory, in GB")
    gpu_memory_gb = _limit("Each GPU's memory, in GB")
    disk_gb = forms.FloatField(label="Disk, in GB")
    monthly_gb = _limit("Traffic a month, in GB")
    download_mbit = _limit("Download, in Mbit/s")
    upload_mbit = _limit("Upload, in Mbit/s")
    hours = forms.CharField(
        required=False,
        help_text="In the machine's time zone, as in 10pm-7am, or Mon-Fri 18:00-08:00, Sat-Sun.",
        widget=forms.TextInput(attrs={"placeholder": "Always"}),
    )
    hottest_celsius = _limit("Cool off at, in °C")
    at_keyboard = forms.ChoiceField(
        label="While you are at the keyboard",
        choices=[("stop_gpu", "Stop the GPUs"), ("stop", "Stop"), ("work", "Keep working")],
    )
    idle_minutes = forms.FloatField(label="Away after, in minutes")
    low_priority = _switch("Let every other program go first")
    on_battery = _switch("Work on battery too")
    share_gpu = _switch("Keep working when another program wants the GPU")
    peers = forms.ChoiceField(
        label="Links to other volunteers' devices",
        help_text="They share downloads, and hold large models between them.",
        choices=[
            ("relay", "Through the site's relay only, which hides your IP address"),
            ("direct", "Direct: those in the same run can see your IP address"),
            ("none", "None"),
        ],
    )
    serve_models = _switch("With nothing to train, answer people's prompts for credit")
    projects = forms.MultipleChoiceField(required=False, widget=forms.CheckboxSelectMultiple)

    _LIMITS = (
        *("cpu_percent", "gpu_percent", "memory_gb", "gpu_memory_gb"),
        *("disk_gb", "monthly_gb", "download_mbit", "upload_mbit"),
    )
    _TIMES = ("hours", "hottest_celsius", "at_keyboard", "idle_minutes")
    _SWITCHES = ("low_priority", "on_battery", "share_gpu")

    def __init__(self, request: HttpRequest, settings: Preferences, projects: list[str]) -> None:
        shown = {key: _shown(value) for key, value in settings.model_dump().items()}
        super().__init__(request, initial=shown)
        self.offer("projects", dict.fromkeys([*projects, *settings.projects]))
        for field in self.fields.values():
            field.disabled = not settings.web_settings

    @property
    def groups(self) -> dict[str, list[forms.BoundField]]:
        names: dict[str, tuple[str, ...]] = {
            "limits": self._LIMITS,
            "times": self._TIMES,
            "switches": self._SWITCHES,
        }
        names["peers"] = ("peers", "serve_models")
        return {group: [self[name] for name in names[group]] for group in names}

    @property
    def held_projects(self) -> str:
        return self["projects"].as_hidden(only_initial=True)

    def changes(self) -> dict[str, Any]:
        return {name: 0 if value is None else value for name, value in super().changes().items()}

    def add_reason(self, reason: str) -> None:
        name, _, rest = reason.partition(": ")
        self.add_error(*((name, rest) if name in self.fields else (None, reason)))


def _shown(value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    return (int(value) if value == int(value) else value) or None
