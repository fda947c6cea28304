"""A fleet of virtual devices works on a virtual site, with speeds, links, absences and faults."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from barnraise.coordination.audits import Cause
from barnraise.coordination.leases import Denial
from barnraise.coordination.rounds import MISSED_HEARTBEATS
from barnraise.coordination.shares import must_wait_for_an_audit
from barnraise.coordination.verdicts import Role
from barnraise.protocol.plan import Plan
from barnraise.protocol.work import Lease
from barnraise.simulation.attacks import Trouble
from barnraise.simulation.auditing import Audit, Auditing, Hooks
from barnraise.simulation.cheats import Cheats
from barnraise.simulation.clock import Clock
from barnraise.simulation.history import Entry
from barnraise.simulation.learner import Learner
from barnraise.simulation.scenario import Point, Scenario, Trust, Usage, merge_seconds, step_seconds
from barnraise.simulation.site import VirtualSite

_TICK_SECONDS = 0.5
_TICKS_IN_A_MERGE = 20
_SILENCE_SECONDS = MISSED_HEARTBEATS * 2.0
_LONGEST_FAULT_SECONDS = 30.0


@dataclass
class _HeadStart:
    since: float
    steps: int
    """The head start can come to at most this many steps."""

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
        self,
        plan: Plan,
        scenario: Scenario,
        learner: Learner,
        on_version: Callable[[Point], None],
        trouble: Trouble | None = None,
    ) -> None:
        self.plan, self._learner, self._on_version = plan, learner, on_version
        self.scenario, self.trouble = scenario, trouble or Trouble()
        self.clock = Clock()
        self.site = VirtualSite(plan, learner, self.clock, self._streak_of, self._begin_round)
        self.auditing = Auditing(
            learner,
            self.clock,
            self.site.present,
            str(plan.seed).encode(),
            step_seconds(plan, max(scenario.speeds)),
            Hooks(self._wake, self._ban, self.site.order_heal),
        )
        self._random = random.Random(plan.seed)
        auditing = self.auditing if plan.audited else None
        self._cheats = Cheats(self.trouble.attack, len(scenario.speeds), learner, auditing)
        self._devices = [
            _Device(str(number), step_seconds(plan, speed))
            for number, speed in enumerate(scenario.speeds)
        ]
        self._by_name = {device.name: device for device in self._devices}
        self.forged: list[Entry] = []
        self._steps = self._bytes_up = self._bytes_down = self._downloading = 0
        self._away_seconds = 0.0
        self._begin_round()
        self._tick()

    def run(self, until_seconds: float = math.inf) -> Usage:
        """Go on until the model is final, or until that time on the virtual clock."""
        while self._goes_on() and self.clock.now < until_seconds:
            self.clock.advance()
        count, versions, now = len(self._devices), self.site.versions, self.clock.now
        kept = [u for v in versions if not v.undone for u in v.updates if not u.removed]
        useful = sum(entry.steps * self._by_name[entry.device].step_seconds for entry in kept)
        still_away = sum(now - d.away_since for d in self._devices if d.away_since is not None)
        return Usage(
            tokens=self.site.position.steps * self.plan.step_tokens,
            rounds=self.site.position.number,
            seconds=now,
            steps=self._steps / count,
            bytes_up=self._bytes_up / count,
            bytes_down=self._bytes_down / count,
            useful_compute=useful / (count * now - self._away_seconds - still_away),
            # The middle of the run is more like the rest of it than either end is.
            settings=next((v.choices for v in versions[len(versions) // 2 :] if v.choices), []),
            rollbacks=[version.rollback for version in versions if version.rollback],
            trust=_tally_trust(self.site, self.auditing, self._cheats.accounts, self._steps),
        )

    def _goes_on(self) -> bool:
        if self.scenario.idle and not (self.site.busy or self.auditing.open):
            self._call_devices()
        return self.site.busy or bool(self.auditing.open)

    def _streak_of(self, name: str) -> int:
        return self.auditing.standings[name].streak

    def _begin_round(self) -> None:
        site = self.site
        tokens = site.position.steps * self.plan.step_tokens
        traffic = (self._bytes_up + self._bytes_down) / len(self._devices)
        self._on_version(Point(tokens, self.clock.now, traffic, site.versions[-1].check_loss))
        heal_at = None if self._cheats.shut_out else self.trouble.heal_at
        if heal_at and (site.position.number + 1 >= heal_at or site.steps_left <= 0):
            self._cheats.shut_out = True
            site.order_heal(list(self.forged), self.trouble.by_rollback)
        self.auditing.score_rounds_to(site.position.number)
        if site.steps_left <= 0 and self.plan.audited:
            self.auditing.note_budget_spent()
        site.close_if_due()  # A heal may be waiting, or updates that arrived during the merge.
        if site.steps_left > 0:
            self._call_devices()

    def _tick(self) -> None:
        self.site.close_if_due()
        if self.site.stalled and not self._downloading:
            self._call_devices()
        seconds = max(_TICK_SECONDS, merge_seconds(self.plan) / _TICKS_IN_A_MERGE)
        self.clock.after(seconds, self._tick)

    def _call_devices(self) -> None:
        """Send each idle device away for this round, or have it ask for work, in random order."""
        banned = self.auditing.banned
        idle = [device for device in self._devices if not (device.busy or device.name in banned)]
        self._random.shuffle(idle)
        for device in idle:
            if device.away_since is not None:
                self._away_seconds += self.clock.now - device.away_since
            away = self._random.random() < self.scenario.churn
            device.away_since = self.clock.now if away else None
            device.head_start = None if away else device.head_start
            self.site.set_present(device.name, not away)
            if away:
                self.auditing.note_absent(device.name)
        for device in idle:
            if device.away_since is None and not device.busy and not self._ask(device):
                break

    def _ask(self, device: _Device) -> bool:
        """Have a device ask for work, and return whether other devices should ask too."""
        device.busy = False
        if device.name in self.auditing.banned:
            return True
        if inspections := self.auditing.inspections.get(device.name):
            self._audit(device, inspections[0])
            return True
        if self.auditing.is_suspended(device.name):
            return True
        if self.site.steps_left <= 0:
            return self._audit_while_idle(device) or self.scenario.idle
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
        answer = self.site.ask(device.name, head_steps, self.auditing.inspections.keys())
        if isinstance(answer, Denial):
            if answer.spare and not head and self._audit_while_idle(device):
                return True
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
        forged = self._cheats.forge(device.name, lease.as_done(steps), lease.round)
        update = forged or self._learner.train(device.name, lease, steps)
        entry = Entry(device.name, lease, steps, update)
        self.forged += [entry] if forged else []
        training_seconds = steps * device.step_seconds + outage
        upload_seconds = update.size / self.scenario.up_bytes_per_second
        seconds = download_seconds + training_seconds + upload_seconds

        def hand_in() -> None:
            self._steps += lease.head_steps + steps
            self._bytes_up += update.size
            if offer := lease.next_head_start:
                device.head_start = _HeadStart(self.clock.now - upload_seconds, offer.steps)
            if fault == "refusal" or entry.device in self.auditing.banned:
                self.site.refuse(entry)
            else:
                self._screen(entry, (seconds, training_seconds))
            self.site.close_if_due()
            self._ask(device)

        self.clock.after(seconds, hand_in)

    def _screen(self, entry: Entry, seconds: tuple[float, float]) -> None:
        length = self._learner.screen(entry.update, entry.lease.as_done(entry.own_steps))
        if length is None:
            self.site.refuse(entry)
        else:
            self.site.accept(entry, length, seconds)
            if must_wait_for_an_audit(self._streak_of(entry.device), bool(self.auditing.banned)):
                self.site.refuse(entry)
        if self.plan.audited:
            (self.auditing.note_refused if length is None else self.auditing.note_accepted)(entry)
            self.auditing.score_rounds_to(self.site.position.number)

    def _audit_while_idle(self, device: _Device) -> bool:
        if audit := self.scenario.idle and self.auditing.audit_for_idle(device.name):
            self._audit(device, audit)
        return bool(audit)

    def _audit(self, device: _Device, audit: Audit) -> None:
        device.busy, device.head_start = True, None
        replay = self._cheats.replay(device.name, audit)

        def hand_in() -> None:
            self._bytes_up += replay.size
            self.auditing.hand_in(audit, Role.PEER, replay)
            self._ask(device)

        upload_seconds = replay.size / self.scenario.up_bytes_per_second
        self.clock.after(audit.entry.steps * device.step_seconds + upload_seconds, hand_in)

    def _wake(self, name: str) -> None:
        if not (device := self._by_name[name]).busy:
            self._ask(device)

    def _ban(self, name: str) -> None:
        self.site.expel(name)
        if account := self._cheats.next_account(name):
            device = self._by_name[account] = self._by_name[name]
            device.name, device.head_start = account, None


def _tally_trust(
    site: VirtualSite, auditing: Auditing, cheats: Mapping[str, int], trained_steps: int
) -> Trust:
    """Return the run's figures on audits, bans and heals.

    `cheats` has the device behind each of the cheats' accounts.
    """
    replayed, banned = auditing.replayed_steps, auditing.banned
    all_steps = max(trained_steps + replayed.total(), 1)
    by_chance = replayed[Cause.CHANCE] + replayed[Cause.ODD]
    kept = [e for v in site.versions if not v.undone for e in v.updates if not e.removed]
    sound = sum(entry.steps for entry in kept if entry in auditing.replayed)
    return Trust(
        audits=len(auditing.audits),
        audit_share=replayed.total() / all_steps,
        proven_audit_share=by_chance / max(auditing.proven_steps + by_chance, 1),
        closing_audit_share=replayed[Cause.CLOSING] / all_steps,
        scoring_share=len(auditing.scores) / max(trained_steps, 1),
        replayed_share=sound / max(sum(entry.steps for entry in kept), 1),
        cheats_banned=len({cheats[name] for name in banned if name in cheats}),
        honest_banned=len(banned - cheats.keys()),
        heals=[version.heal for version in site.versions if version.heal],
        heal_cost=site.position.refunded_steps / max(site.healed_steps, 1),
    )
