"""This module runs a virtual site's audits, verdicts and searches. The site is the only referee."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile

from barnraise.coordination import audits, scores, verdicts
from barnraise.coordination.audits import IDLE_CHOICES, Auditor, Cause, Dice
from barnraise.coordination.pace import Pace
from barnraise.coordination.scores import Score
from barnraise.coordination.verdicts import Evidence, Finding, Role, Ruling
from barnraise.protocol.work import Lease
from barnraise.simulation.clock import Clock
from barnraise.simulation.history import Entry
from barnraise.simulation.learner import Learner, Update


@dataclass(eq=False)
class Audit:
    entry: Entry
    evidence: Evidence
    auditor: str | None = None
    replays: dict[Role, Update] = field(default_factory=dict)
    ruling: Ruling | None = None

    @property
    def cause(self) -> Cause:
        return self.evidence.cause

    @property
    def lease(self) -> Lease:
        return self.entry.lease.as_done(self.entry.own_steps)


def add_replay(learner: Learner, audit: Audit, role: Role, replay: Update) -> None:
    audit.replays[role], first_step = replay, scores.first_step_of(audit.lease)
    measured = verdicts.measure(
        role,
        audit.entry.update,
        {each: (its, its.trace) for each, its in audit.replays.items()},
        learner.distance,
        lambda: learner.replay("site", first_step, "exact").trace,
    )
    audit.evidence = replace(audit.evidence, **measured)


@dataclass
class _Standing:
    entries: list[Entry] = field(default_factory=list)
    steps: int = 0
    streak: int = 0
    faults: int = 0
    open_audits: list[Audit] = field(default_factory=list)

    @property
    def tests(self) -> int:
        """Count the open audits, apart from those by idle devices.

        Idle devices choose when they audit, so theirs stand in for no other audit.
        """
        return sum(audit.cause != Cause.IDLE for audit in self.open_audits)


@dataclass(frozen=True)
class Hooks:
    wake: Callable[[str], object]
    """This hook is called when a device has been given an inspection."""
    ban: Callable[[str], object]
    heal: Callable[[list[Entry]], object]


class Auditing:
    def __init__(
        self,
        learner: Learner,
        clock: Clock,
        present: Mapping[str, Pace | None],
        secret: bytes,
        step_seconds: float,
        hooks: Hooks,
    ) -> None:
        self._learner, self._clock, self._present = learner, clock, present
        self._secret, self._step_seconds, self._hooks = secret, step_seconds, hooks
        self.standings = defaultdict[str, _Standing](_Standing)
        self.banned: set[str] = set()
        self.audits: list[Audit] = []
        self.replayed_steps = Counter[Cause]()
        self.inspections = defaultdict[str, deque[Audit]](deque)
        self.open = self.proven_steps = 0
        self.scores: list[Score] = []
        self.replayed: set[Entry] = set()
        """An audit has found each of these updates sound."""
        self._unscored: list[Entry] = []
        self._rounds = defaultdict[int, list[Entry]](list)
        self._unclaimed: dict[Entry, None] = {}
        """These updates have no audit of any kind. The oldest comes first."""
        self._drawn: set[Entry] = set()
        self._sound: dict[Entry, bool] = {}
        self._searches: dict[str, list[Entry]] = {}
        self._spreads: list[float] = []
        self._docket: list[tuple[Audit, Role]] = []
        self._refereeing = False

    @property
    def tolerance(self) -> float:
        return verdicts.tolerance_from(self._spreads)

    def is_suspended(self, device: str) -> bool:
        return any(map(self._is_disputed, self.standings[device].open_audits))

    def note_accepted(self, entry: Entry) -> None:
        standing = self.standings[entry.device]
        standing.entries.append(entry)
        standing.steps += entry.steps
        self._unscored.append(entry)
        self._rounds[entry.lease.round].append(entry)
        self._unclaimed[entry] = None
        self.proven_steps += entry.steps if standing.streak >= audits.PROVEN_AFTER else 0
        record = audits.Record(
            standing.streak,
            standing.tests,
            self._unaudited(standing),
            entry.steps / standing.steps,
        )
        self._open_drawn(standing, audits.draw_audit(record, self._dice(entry)))

    def note_refused(self, entry: Entry) -> None:
        if not self.standings[entry.device].tests:
            self._open(entry, Cause.REFUSED)

    def score_rounds_to(self, last: int) -> None:
        """Score the updates of the rounds up to `last`, and have the odd ones refereed.

        Those rounds must have closed, as all of an update's fellows are then there.
        """
        waiting, self._unscored = self._unscored, []
        due = defaultdict[int, list[Entry]](list)
        for entry in waiting:
            (due[entry.lease.round] if entry.lease.round <= last else self._unscored).append(entry)
        for number, entries in due.items():
            leases = [entry.lease.as_done(entry.own_steps) for entry in entries]
            found = self._learner.score(
                [(entry.update, lease) for entry, lease in zip(entries, leases, strict=True)],
                [entry.update for entry in self._rounds[number]],
                Dice(self._secret, f"round {number}"),
            )
            recent = self.scores[-scores.RECENT_SCORES :]
            self.scores += found
            for entry, lease, score in zip(entries, leases, found, strict=True):
                if scores.is_odd(score, lease, recent) and entry.device not in self.banned:
                    self._have_refereed(entry)

    def audit_for_idle(self, device: str) -> Audit | None:
        """Give a device an inspection, if another's update in the model has had no audit."""
        spared = (device, *self._searches)
        others = (e for e in reversed(self._unclaimed) if e.device not in spared)
        merged = list(islice((e for e in others if e.merged_into and not e.removed), IDLE_CHOICES))
        if not merged or any(audit.cause == Cause.IDLE for audit, _ in self._docket):
            return None
        entry = audits.draw_idle_audit(merged, Dice(self._secret, f"audit {len(self.audits)}"))
        audit = self._record(entry, Cause.IDLE)
        audit.auditor = device
        self.inspections[device].append(audit)
        return audit

    def note_budget_spent(self) -> None:
        for device, standing in list(self.standings.items()):
            if standing.entries and device not in self.banned:
                dice = self._dice(standing.entries[-1])
                self._open_drawn(standing, audits.draw_last_audit(self._unaudited(standing), dice))

    def note_absent(self, device: str) -> None:
        for audit in self.inspections.pop(device, ()):
            audit.auditor = None
            if audit.cause == Cause.IDLE:
                self._drop(audit)
            else:
                self._referee(audit, Role.REFEREE)

    def hand_in(self, audit: Audit, role: Role, replay: Update) -> None:
        self.replayed_steps[audit.cause] += audit.entry.steps
        if role == Role.PEER:
            if audit not in (inspections := self.inspections.get(audit.auditor or "", deque())):
                return  # Its auditor has been banned meanwhile.
            inspections.remove(audit)
            if not inspections:
                del self.inspections[audit.auditor or ""]
        if audit not in self.standings[audit.entry.device].open_audits:
            return
        self.replayed_steps[audit.cause] += role == Role.PEER  # The site's own first step.
        add_replay(self._learner, audit, role, replay)
        if audit.evidence.spread is not None:
            self._spreads.append(audit.evidence.spread)
        self._advance(audit)

    def _dice(self, entry: Entry) -> Dice:
        return Dice(self._secret, str(entry.lease.id))

    def _unaudited(self, standing: _Standing) -> int:
        return len(list(takewhile(lambda e: e not in self._drawn, reversed(standing.entries))))

    def _open_drawn(self, standing: _Standing, draw: audits.Draw | None) -> None:
        if draw:
            self._open(standing.entries[-1 - draw.leases_back], draw.cause)

    def _have_refereed(self, entry: Entry) -> None:
        """Have a referee replay an odd update.

        A peer could be the author's friend, so its word is not enough.
        """
        if entry in self._sound:
            return
        if audit := self._standing_audit(entry):
            audit.evidence = replace(audit.evidence, rechecked=not audit.cause.needs_referee)
        else:
            self._open(entry, Cause.ODD)

    def _standing_audit(self, entry: Entry) -> Audit | None:
        """Return the update's open audit, if it has one.

        An idle device's audit is dropped to give way to any other, unless it is disputed.
        """
        for audit in self.standings[entry.device].open_audits:
            if audit.entry is entry:
                if audit.cause != Cause.IDLE or self._is_disputed(audit):
                    return audit
                self._drop(audit)
                break
        return None

    def _open(self, entry: Entry, cause: Cause) -> None:
        self._drawn.add(entry)
        if not self._standing_audit(entry):
            self._advance(self._record(entry, cause))

    def _record(self, entry: Entry, cause: Cause) -> Audit:
        calibrated = bool(self.audits)
        rechecked = not cause.needs_referee and audits.is_rechecked(calibrated, self._dice(entry))
        self.audits.append(audit := Audit(entry, Evidence(cause, rechecked)))
        self._unclaimed.pop(entry, None)
        self.open += 1
        self.standings[entry.device].open_audits.append(audit)
        return audit

    def _drop(self, audit: Audit) -> None:
        if audit in self.standings[audit.entry.device].open_audits:
            self._close(audit)
            self._unclaimed[audit.entry] = None

    def _advance(self, audit: Audit) -> None:
        step = verdicts.rule_on(audit.evidence, self.tolerance)
        if isinstance(step, Ruling):
            self._conclude(audit, step)
        elif step == Role.PEER and (auditor := self._choose_auditor(audit.entry)):
            audit.auditor = auditor
            self.inspections[auditor].append(audit)
            self._hooks.wake(auditor)
        else:
            self._referee(audit, Role.ROUGH if step == Role.ROUGH else Role.REFEREE)

    def _choose_auditor(self, entry: Entry) -> str | None:
        others = [
            Auditor(device, pace.steps_per_second, self.standings[device].streak)
            for device, pace in self._present.items()
            if pace and device != entry.device
        ]
        return audits.choose_auditor(others, self._dice(entry))

    def _is_disputed(self, audit: Audit) -> bool:
        return verdicts.is_disputed(audit.evidence, self.tolerance)

    def _referee(self, audit: Audit, role: Role) -> None:
        self._docket.append((audit, role))
        self._clock.after(0, self._take_from_docket)

    def _take_from_docket(self) -> None:
        docket = [
            (a, r) for a, r in self._docket if a in self.standings[a.entry.device].open_audits
        ]
        self._docket = docket
        if self._refereeing or not docket:
            return
        docket.sort(key=lambda item: (not self._is_disputed(item[0]), item[0].cause != Cause.ODD))
        (audit, role), *self._docket = docket

        def finish() -> None:
            self._refereeing = False
            replay = self._learner.replay("site", audit.lease, role.arithmetic)
            self.hand_in(audit, role, replay)
            self._take_from_docket()

        self._refereeing = True
        self._clock.after(audit.entry.steps * self._step_seconds, finish)

    def _close(self, audit: Audit) -> None:
        self.open -= 1
        self.standings[audit.entry.device].open_audits.remove(audit)

    def _conclude(self, audit: Audit, ruling: Ruling) -> None:
        audit.ruling, author = ruling, audit.entry.device
        self._close(audit)
        if ruling.author == Finding.SOUND:
            self.replayed.add(audit.entry)
        if Role.REFEREE in audit.replays:
            self._sound[audit.entry] = not ruling.author.is_false
        if verdicts.calls_for_verdict(ruling.author, audit.cause):
            self._convict(author, ruling.author)
        standing = self.standings[author]
        standing.streak = verdicts.streak_after(standing.streak, ruling.author, audit.cause)
        if audit.auditor and ruling.auditor.is_false:
            self._convict(audit.auditor, ruling.auditor)
        for device in list(self._searches):
            self._search(device)

    def _convict(self, device: str, finding: Finding) -> None:
        standing = self.standings[device]
        if device in self.banned:  # An idle device has found work that its search missed.
            self._searches.setdefault(device, list(standing.entries))
            return
        standing.streak, standing.faults = 0, standing.faults + 1
        self._searches[device] = list(standing.entries)
        if verdicts.bans(finding, standing.faults):
            self.banned.add(device)
            self._hooks.ban(device)
            self.note_absent(device)
            for audit in list(standing.open_audits):  # The search needs fewer replays.
                self._drop(audit)
            for audit in [a for a in self.audits if a.auditor == device and a.ruling]:
                if audit.entry in self._sound:
                    continue
                self.replayed.discard(audit.entry)
                if audit.cause == Cause.IDLE:  # There can be too many of those for a referee.
                    self._unclaimed[audit.entry] = None
                else:
                    self._open(audit.entry, Cause.COVER)

    def _search(self, device: str) -> None:
        if self.standings[device].open_audits:
            return
        entries = self._searches[device]
        sound = [self._sound.get(entry) for entry in entries]
        if (place := audits.next_to_search(sound)) is not None:
            self._open(entries[place], Cause.SEARCH)
        else:
            del self._searches[device]
            self._hooks.heal(entries[sound.index(False) :] if False in sound else [])
