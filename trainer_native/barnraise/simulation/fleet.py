"""Virtual devices, with their speeds, links, absences and faults, at work on a virtual site."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from barnraise.coordination.leases import Denial
from barnraise.coordination.rounds import MISSED_HEARTBEATS
from barnraise.protocol.plan import Plan
from barnraise.protocol.work import Lease
from barnraise.simulation.clock import Clock
from barnraise.simulation.learner import Learner
from barnraise.simulation.scenario import Point, Scenario, Usage, merge_seconds, step_seconds
from barnraise.simulation.site import VirtualSite

_TICK_SECONDS = 0.5
_TICKS_IN_A_MERGE = 20
_SILENCE_SECONDS = MISSED_HEARTBEATS * 2.0
_LONGEST_FAULT_SECONDS = 30.0


@dataclass
class _HeadStart:
    since: float
    steps: int
    """The most that it can come to."""

    def steps_at(self, now: float, step_seconds: float) -> int:
        return min(int((now - self.since) / step_seconds), self.steps)


@dataclass
class _Device:
    name: str
    step_seconds: float
    version: int = 0
    busy: bool = False
    away_since: float | None = None
    head_start: _HeadStart | None = None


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
        self._steps = self._bytes_up = self._bytes_down = self._downloading = 0
        self._away_seconds = 0.0
        self._begin_round()
        self._tick()

    def run(self, until_seconds: float = math.inf) -> Usage:
        """Go on until the budget is spent, or until that time on the virtual clock."""
        while self.site.steps_left > 0 and self.clock.now < until_seconds:
            self.clock.advance()
        count, paces = len(self._devices), {d.name: d.step_seconds for d in self._devices}
        versions, now = self.site.versions, self.clock.now
        useful = sum(u.steps * paces[u.device] for v in versions if not v.undone for u in v.updates)
        still_away = sum(now - d.away_since for d in self._devices if d.away_since is not None)
        return Usage(
            tokens=self.site.position.steps * self._plan.step_tokens,
            rounds=self.site.position.number,
            seconds=now,
            steps=self._steps / count,
            bytes_up=self._bytes_up / count,
            bytes_down=self._bytes_down / count,
            useful_compute=useful / (count * now - self._away_seconds - still_away),
            # The middle of the run is more like the rest of it than either end is.
            settings=next((v.choices for v in versions[len(versions) // 2 :] if v.choices), []),
            rollbacks=[version.cause for version in versions if version.cause],
        )

    def _begin_round(self) -> None:
        tokens = self.site.position.steps * self._plan.step_tokens
        traffic = (self._bytes_up + self._bytes_down) / len(self._devices)
        self._on_version(Point(tokens, self.clock.now, traffic, self.site.versions[-1].check_loss))
        if self.site.steps_left > 0:
            self._call_devices()

    def _tick(self) -> None:
        self.site.close_if_due()
        if self.site.stalled and not self._downloading:
            self._call_devices()
        seconds = max(_TICK_SECONDS, merge_seconds(self._plan) / _TICKS_IN_A_MERGE)
        self.clock.after(seconds, self._tick)

    def _call_devices(self) -> None:
        """Each idle device is away for this round, or asks for work. They come in any order."""
        idle = [device for device in self._devices if not device.busy]
        self._random.shuffle(idle)
        for device in idle:
            if device.away_since is not None:
                self._away_seconds += self.clock.now - device.away_since
            away = self._random.random() < self.scenario.churn
            device.away_since = self.clock.now if away else None
            device.head_start = None if away else device.head_start
            self.site.set_present(device.name, not away)
        for device in idle:
            if device.away_since is None and not self._ask(device):
                break

    def _ask(self, device: _Device) -> bool:
        """Whether it is worth other devices' while to ask."""
        device.busy = False
        if self.site.steps_left <= 0:
            return False
        patches = sum(v.download_bytes for v in self.site.versions[device.version + 1 :])
        self._bytes_down += patches
        download_seconds = patches / self.scenario.down_bytes_per_second
        device.version = self.site.position.number
        head = device.head_start
        if head and download_seconds:  # It trains on during the download, and then asks again.
            device.busy, self._downloading = True, self._downloading + 1
            self.clock.after(download_seconds, partial(self._ask_after_download, device))
            return True
        head_steps = head.steps_at(self.clock.now, device.step_seconds) if head else 0
        answer = self.site.ask(device.name, head_steps)
        if isinstance(answer, Denial):
            return not answer.to_all
        device.busy, device.head_start = True, None
        self._work(device, answer, download_seconds)
        return True

    def _ask_after_download(self, device: _Device) -> None:
        self._downloading -= 1
        self._ask(device)
        if head := device.head_start:  # It got no lease, and the patch ended its head start.
            head.steps = head.steps_at(self.clock.now, device.step_seconds)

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
        update = self._learner.train(device.name, lease, steps)
        training_seconds = steps * device.step_seconds + outage
        upload_seconds = update.size / self.scenario.up_bytes_per_second
        seconds = download_seconds + training_seconds + upload_seconds

        def hand_in() -> None:
            self._steps += lease.head_steps + steps
            self._bytes_up += update.size
            if offer := lease.next_head_start:
                device.head_start = _HeadStart(self.clock.now - upload_seconds, offer.steps)
            if fault == "refusal":
                self.site.refuse(device.name)
            else:
                self.site.accept(device.name, steps, update, (seconds, training_seconds))
            self._ask(device)

        self.clock.after(seconds, hand_in)
