"""Virtual devices, with their speeds, links, absences and faults, at work on a virtual site."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from barnraise.coordination.rounds import MISSED_HEARTBEATS
from barnraise.protocol.plan import Plan
from barnraise.protocol.work import Lease
from barnraise.simulation.clock import Clock
from barnraise.simulation.learner import Learner
from barnraise.simulation.scenario import Point, Scenario, Usage, step_seconds
from barnraise.simulation.site import VirtualSite

_TICK_SECONDS = 0.5
_SILENCE_SECONDS = MISSED_HEARTBEATS * 2.0
_LONGEST_FAULT_SECONDS = 30.0


@dataclass
class _Device:
    name: str
    step_seconds: float
    version: int = 0
    busy: bool = False
    away_since: float | None = None


class Fleet:
    def __init__(
        self, plan: Plan, scenario: Scenario, learner: Learner, on_version: Callable[[Point], None]
    ) -> None:
        self._plan, self._learner, self._on_version = plan, learner, on_version
        self.scenario = scenario
        self.clock = Clock()
        self.site = VirtualSite(plan, learner, self.clock, self._begin_round)
        self._random = random.Random(plan.seed)
        self._devices = [
            _Device(str(number), step_seconds(plan, speed))
            for number, speed in enumerate(scenario.speeds)
        ]
        self._steps = self._bytes_up = self._bytes_down = 0
        self._away_seconds = 0.0
        self._reported = -1
        self._begin_round()
        self._tick()

    def run(self, until_seconds: float = math.inf) -> Usage:
        """Go on until the budget is spent, or until that time on the virtual clock."""
        while self.site.steps_left > 0 and self.clock.now < until_seconds:
            self.clock.advance()
        count, paces = len(self._devices), {d.name: d.step_seconds for d in self._devices}
        useful = sum(e.steps * paces[e.device] for merge in self.site.history for e in merge)
        return Usage(
            tokens=self.site.merged_steps * self._plan.step_tokens,
            rounds=self.site.version,
            seconds=self.clock.now,
            steps=self._steps / count,
            bytes_up=self._bytes_up / count,
            bytes_down=self._bytes_down / count,
            useful_compute=useful / (count * self.clock.now - self._away_seconds),
        )

    def _begin_round(self) -> None:
        if self.site.version > self._reported:
            self._reported = self.site.version
            tokens = self.site.merged_steps * self._plan.step_tokens
            traffic = (self._bytes_up + self._bytes_down) / len(self._devices)
            self._on_version(Point(tokens, self.clock.now, traffic, self._learner.check_loss))
        self._call_devices()

    def _tick(self) -> None:
        self.site.close_if_due()
        if self.site.stalled:
            self._call_devices()
        self.clock.after(_TICK_SECONDS, self._tick)

    def _call_devices(self) -> None:
        """Each idle device is away for this round, or asks for work. They come in any order."""
        idle = [device for device in self._devices if not device.busy]
        self._random.shuffle(idle)
        for device in idle:
            if device.away_since is not None:
                self._away_seconds += self.clock.now - device.away_since
            away = self._random.random() < self.scenario.churn
            device.away_since = self.clock.now if away else None
            self.site.set_present(device.name, not away)
        for device in idle:
            if self.site.full:
                break
            if device.away_since is None:
                self._ask(device)

    def _ask(self, device: _Device) -> None:
        device.busy = False
        if self.site.steps_left <= 0:
            return
        lease = self.site.ask(device.name)
        patches = (self.site.version - device.version) * self._learner.patch_bytes
        self._bytes_down += patches
        device.version = self.site.version
        if lease:
            device.busy = True
            self._work(device, lease, patches / self.scenario.down_bytes_per_second)

    def _work(self, device: _Device, lease: Lease, download_seconds: float) -> None:
        faulty = self._random.random() < self.scenario.faults
        fault = self._random.choice(["crash", "stall", "refusal"]) if faulty else None
        outage = (
            self._random.uniform(0, _LONGEST_FAULT_SECONDS) if fault in ("crash", "stall") else 0
        )
        if outage > _SILENCE_SECONDS:
            self.clock.after(_SILENCE_SECONDS, partial(self.site.set_present, device.name, False))
        if fault == "crash":
            self.clock.after(outage, partial(self._ask, device))
            return

        steps = min(lease.steps, math.ceil(lease.seconds / device.step_seconds))
        update = self._learner.train(lease, steps)
        upload_seconds = self._learner.update_bytes / self.scenario.up_bytes_per_second
        seconds = download_seconds + steps * device.step_seconds + upload_seconds + outage

        def hand_in() -> None:
            self._steps += steps
            self._bytes_up += self._learner.update_bytes
            if fault == "refusal":
                self.site.refuse(lease.id)
            else:
                self.site.accept(device.name, lease.id, steps, update, seconds)
            self._ask(device)

        self.clock.after(seconds, hand_in)
