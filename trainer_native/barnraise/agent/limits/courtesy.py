"""This module decides when a device gives way.

`Senses` reads the machine, and `reason_to_yield` makes the decision.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

from barnraise.agent.machine import power
from barnraise.agent.machine.cards import Card
from barnraise.agent.machine.keyboard import Keyboard
from barnraise.agent.machine.neighbours import neighbours_on
from barnraise.agent.machine.units import Unit
from barnraise.protocol.hours import includes
from barnraise.protocol.preferences import Preferences

_COOLING_CELSIUS = 10
_LEAST_YIELD_SECONDS = 60.0
"""A device gives way to heat or to another program for at least this long.

Coming back costs a load of the model.
"""


@dataclass(frozen=True)
class Signs:
    on_battery: bool = False
    too_hot: float | None = None
    idle_seconds: float | None = None
    gpu_wanted: bool = False
    gpu_taken: bool = False
    other_agents: int = 0


def reason_to_yield(settings: Preferences, signs: Signs, now: datetime) -> str | None:
    at_keyboard = signs.idle_seconds is not None and signs.idle_seconds < 60 * settings.idle_minutes
    reasons = [
        (settings.paused, "you have paused it. `barnraise resume` starts it again"),
        (not includes(settings.hours, now), f"it is outside your hours, {settings.hours}"),
        (signs.on_battery, "the machine is on battery"),
        (signs.too_hot, f"the machine passed {settings.hottest_celsius} °C, and is cooling"),
        (at_keyboard, f"you are at the keyboard. It starts after {settings.idle_minutes:g} min"),
        (signs.gpu_taken, "another Barnraise agent is using this GPU"),
        (signs.gpu_wanted, "another program wants the GPU"),
    ]
    return next((reason for holds, reason in reasons if holds), None)


class Senses:
    """This class reads one device's sensors, and minds only what the settings ask it to."""

    def __init__(self, unit: Unit, card: Card) -> None:
        self._unit, self._card, self._keyboard = unit, card, Keyboard()
        self._signs = Signs()
        self._hot_at = self._wanted_at = -_LEAST_YIELD_SECONDS

    def read(self, settings: Preferences, own_pids: Collection[int]) -> Signs:
        now, on_gpu = time.monotonic(), self._unit.hardware.kind != "cpu"
        minds_keyboard = settings.at_keyboard == "stop" or (
            on_gpu and settings.at_keyboard != "work"
        )
        if self._card.is_wanted(own_pids):
            self._wanted_at = now
        signs = Signs(
            on_battery=not settings.on_battery and power.is_on_battery(),
            too_hot=self._heat(settings.hottest_celsius, now, bool(own_pids)),
            idle_seconds=self._keyboard.idle_seconds() if minds_keyboard else None,
            gpu_wanted=not settings.share_gpu and now < self._wanted_at + _LEAST_YIELD_SECONDS,
        )
        if own_pids or self._signs.gpu_taken:
            others, earlier = neighbours_on(self._unit.name)
            signs = replace(
                signs,
                gpu_taken=on_gpu and earlier and not settings.share_gpu,
                other_agents=0 if on_gpu else others,
            )
        self._signs = signs
        return signs

    def _heat(self, limit: int, now: float, training: bool) -> float | None:
        cooling = self._signs.too_hot
        if not (limit and (training or cooling)):
            return None
        heat = max(power.celsius() or 0, self._card.celsius() or 0)
        if heat >= limit:
            self._hot_at = now
        elif not cooling:
            return None
        cooled = heat < limit - _COOLING_CELSIUS and now > self._hot_at + _LEAST_YIELD_SECONDS
        return None if cooled else heat
