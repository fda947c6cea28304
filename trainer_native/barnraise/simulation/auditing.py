"""A virtual site's audits, verdicts and searches. The site is the only referee."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile

from barnraise.coordination import audits, verdicts
from barnraise.coordination.audits import Auditor, Cause, Dice
from barnraise.coordination.pace import Pace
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


@dataclass
class _Standing:
    entries: list[Entry] = field(default_factory=list)
    steps: int = 0
    streak: int = 0
    faults: int = 0
    open_audits: list[Audit] = field(default_factory=list)


@dataclass(frozen=True)
class Hooks:
    wake: Callable[[str], object]
    """A device has an errand."""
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
        self.errands = defaultdict[str, deque[Audit]](deque)
        self.open = self.proven_steps = 0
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
        self.proven_steps += entry.steps if standing.streak >= audits.PROVEN_AFTER else 0
        record = audits.Record(
            standing.streak,
            len(standing.open_audits),
            self._unaudited(standing),
            entry.steps / standing.steps,
        )
        self._open_drawn(standing, audits.draw_audit(record, self._dice(entry)))

    def note_refused(self, entry: Entry) -> None:
        if not self.standings[entry.device].open_audits:
            self._open(entry, Cause.REFUSED)

    def note_budget_spent(self) -> None:
        for device, standing in list(self.standings.items()):
            if standing.entries and device not in self.banned:
                dice = self._dice(standing.entries[-1])
                self._open_drawn(standing, audits.draw_last_audit(self._unaudited(standing), dice))

    def note_absent(self, device: str) -> None:
        for audit in self.errands.pop(device, ()):
            audit.auditor = None
            self._referee(audit, Role.REFEREE)

    def hand_in(self, audit: Audit, role: Role, replay: Update) -> None:
        self.replayed_steps[audit.cause] += audit.entry.steps
        if role == Role.PEER:
            if audit not in (errands := self.errands.get(audit.auditor or "", deque())):
                return  # Its auditor has been banned meanwhile.
            errands.remove(audit)
            if not errands:
                del self.errands[audit.auditor or ""]
        if audit not in self.standings[audit.entry.device].open_audits:
            return
        audit.replays[role], distance = replay, self._learner.distance
        found, peer = audit.evidence, audit.replays.get(Role.PEER)
        if role == Role.PEER:
            found = replace(found, author_to_peer=distance(audit.entry.update, replay))
        elif role == Role.REFEREE:
            found = replace(
                found,
                author_to_referee=distance(audit.entry.update, replay),
                peer_to_referee=distance(peer, replay) if peer else None,
            )
        else:
            self._spreads.append(distance(replay, audit.replays[Role.REFEREE]).whole)
            found = replace(found, spread=self._spreads[-1])
        audit.evidence = found
        self._advance(audit)

    def _dice(self, entry: Entry) -> Dice:
        return Dice(self._secret, str(entry.lease.id))

    def _unaudited(self, standing: _Standing) -> int:
        return len(list(takewhile(lambda e: e not in self._drawn, reversed(standing.entries))))

    def _open_drawn(self, standing: _Standing, draw: audits.Draw | None) -> None:
        if draw:
            self._open(standing.entries[-1 - draw.leases_back], draw.cause)

    def _open(self, entry: Entry, cause: Cause) -> None:
        calibrated = bool(self.audits)
        rechecked = not cause.needs_referee and audits.is_rechecked(calibrated, self._dice(entry))
        self.audits.append(Audit(entry, Evidence(cause, rechecked)))
        self._drawn.add(entry)
        self.open += 1
        self.standings[entry.device].open_audits.append(self.audits[-1])
        self._advance(self.audits[-1])

    def _advance(self, audit: Audit) -> None:
        step = verdicts.rule_on(audit.evidence, self.tolerance)
        if isinstance(step, Ruling):
            self._conclude(audit, step)
        elif step == Role.PEER and (auditor := self._choose_auditor(audit.entry)):
            audit.auditor = auditor
            self.errands[auditor].append(audit)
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
        if self._refereeing or not docket:
            return
        docket.sort(key=lambda item: not self._is_disputed(item[0]))
        (audit, role), *self._docket = docket

        def finish() -> None:
            self._refereeing = False
            self.hand_in(audit, role, self._learner.replay("site", audit.lease, role.arithmetic))
            self._take_from_docket()

        self._refereeing = True
        self._clock.after(audit.entry.steps * self._step_seconds, finish)

    def _close(self, audit: Audit) -> None:
        self.open -= 1
        self.standings[audit.entry.device].open_audits.remove(audit)

    def _conclude(self, audit: Audit, ruling: Ruling) -> None:
        audit.ruling, author = ruling, audit.entry.device
        self._close(audit)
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
        if device in self.banned:
            return
        standing = self.standings[device]
        standing.streak, standing.faults = 0, standing.faults + 1
        self._searches[device] = list(standing.entries)
        if verdicts.bans(finding, standing.faults):
            self.banned.add(device)
            self._hooks.ban(device)
            self.note_absent(device)
            for audit in list(standing.open_audits):  # The search needs fewer replays.
                self._close(audit)
            for audit in [a for a in self.audits if a.auditor == device and a.ruling]:
                if audit.entry not in self._sound:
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
