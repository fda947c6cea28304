"""A volunteer's settings say what the agent may use, and when. docs/volunteers.md explains each."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, ValidationError, ValidationInfo, field_validator

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.hours import parse_hours, plain_hours
from barnraise.protocol.peers import PeerMode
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
_BYTES = {"k": 1e-6, "m": 1e-3, "g": 1, "t": 1e3}
_BITS = {"k": 1e-3, "m": 1, "g": 1e3}
_UNITS: dict[str, dict[str, float]] = {
    "percent": {"%": 1, "percent": 1},
    "gb": {prefix + end: size for prefix, size in _BYTES.items() for end in ("", "b")}
    | {f"{prefix}ib": 1024 ** (power + 1) / 1e9 for power, prefix in enumerate(_BYTES)},
    "mbit": {
        prefix + end: speed * bits
        for prefix, speed in _BITS.items()
        for bits, ends in {1: ("", "bit", "bit/s", "bps", "b/s"), 8: ("byte/s",)}.items()
        for end in ends
    },
    "celsius": {"c": 1, "°c": 1, "°": 1},
    "minutes": dict.fromkeys(["s", "sec", "second", "seconds"], 1 / 60)
    | dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 1)
    | dict.fromkeys(["h", "hour", "hours"], 60),
}
"""This table says what each unit is worth in a setting's own, by the last word of its key."""
_QUANTITY = re.compile(r"(\d{1,12}(?:\.\d{1,12})?|\.\d{1,12})\s*(\S+)", re.ASCII)
_NO_LIMIT = ("none", "off", "unlimited", "no limit")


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


def in_unit_of(key: str, text: str) -> float | str:
    """Return a quantity as a number in the key's own unit.

    Text that is no quantity of the key's kind comes back as it is.
    """
    if not (units := _UNITS.get(key.rpartition("_")[2])):
        return text
    if text.strip().lower() in _NO_LIMIT:
        # Of a processor, "none" and "off" could as well mean that nothing is lent.
        return (100 if "limit" in text.lower() else text) if "%" in units else 0
    # Only a capital tells MB/s from Mb/s.
    match = _QUANTITY.fullmatch(re.sub("B(/s|ps)", "byte/s", text.strip()).lower())
    return round(float(match[1]) * units[match[2]], 6) if match and match[2] in units else text
