"""A volunteer's settings say what the agent may use, and when. docs/volunteers.md explains each."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, ValidationError, ValidationInfo, field_validator

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.hours import parse_hours, plain_hours
from barnraise.protocol.peers import PeerMode
from barnraise.protocol.quantities import in_unit_of
from barnraise.protocol.section import Section, explain, flag, number, whole

MAX_PROJECTS = 100
GB = 10**9
UNYIELDING = {
    "low_priority": False,
    "on_battery": True,
    "hottest_celsius": 0,
    "at_keyboard": "work",
    "share_gpu": True,
}
"""These settings suit agents that someone starts in order to see them work, as in the demo."""

ProjectPath = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^[\w.-]+/[\w.-]+$")
]


class Preferences(Section):
    """Preferences are a volunteer's settings. Where 0 is allowed, it means no limit."""

    paused: bool = flag(False)
    cpu_percent: int = whole(1, 100, 50)
    gpu_percent: int = whole(1, 100, 100)
    memory_gb: float = number(0, 100_000, 0)
    gpu_memory_gb: float = number(0, 100_000, 0)
    disk_gb: float = number(0.01, 100_000, 10)
    download_mbit: float = number(0, 100_000, 0)
    upload_mbit: float = number(0, 100_000, 0)
    monthly_gb: float = number(0, 1_000_000, 0)
    hours: str = Field("", max_length=500, description='text such as "Mon-Fri 18-8, Sat-Sun"')
    low_priority: bool = flag(True)
    on_battery: bool = flag(False)
    hottest_celsius: int = whole(0, 120, 95)
    at_keyboard: Literal["stop", "stop_gpu", "work"] = Field(
        "stop_gpu", description="stop, stop_gpu or work"
    )
    idle_minutes: float = number(0.1, 1_440, 3)
    share_gpu: bool = flag(False)
    peers: PeerMode = Field("relay", description="direct, relay or none")
    serve_models: bool = flag(True)
    projects: list[ProjectPath] = Field(
        [], max_length=MAX_PROJECTS, description=f'a list of up to {MAX_PROJECTS} "owner/project"'
    )
    web_settings: bool = flag(True)

    @field_validator("*", mode="before")
    @classmethod
    def _without_its_unit(cls, value: Any, info: ValidationInfo) -> Any:
        return in_unit_of(info.field_name or "", value) if isinstance(value, str) else value

    @field_validator("hours")
    @classmethod
    def _is_readable(cls, hours: str) -> str:
        parse_hours(hours)
        return plain_hours(hours)


MEANINGS = {
    "paused": "take no work, as after `barnraise pause`",
    "cpu_percent": "share of the processors, as in 25%",
    "gpu_percent": "share of each GPU's time",
    "memory_gb": "memory for training, as in 8GB",
    "gpu_memory_gb": "memory on each GPU",
    "disk_gb": "disk for the cache, updates and logs",
    "download_mbit": "download speed, as in 20Mbit/s or 2MB/s",
    "upload_mbit": "upload speed",
    "monthly_gb": "traffic in a month, both ways",
    "hours": "when to work, as in 10pm-7am; empty is always",
    "low_priority": "let every other program go first",
    "on_battery": "work on battery too",
    "hottest_celsius": "the heat at which to rest",
    "at_keyboard": "while you use the machine: stop, stop_gpu or work",
    "idle_minutes": "time without a key until you count as away",
    "share_gpu": "go on when another program wants the GPU",
    "peers": "links to others: direct (shows your IP), relay or none",
    "serve_models": "with nothing to train, answer prompts for credit",
    "projects": "help only these, as in ada/poems,bo/maps; empty is any",
    "web_settings": "let the device's page change these settings",
}


def parse_preferences(table: Mapping[str, Any]) -> Preferences:
    try:
        return Preferences.model_validate(table)
    except ValidationError as error:
        raise RefusedError(Code.INVALID, explain(Preferences, error)) from None


def known_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings without those that only a newer agent or site has."""
    return {key: value for key, value in table.items() if key in Preferences.model_fields}
