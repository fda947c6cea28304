"""A virtual site plays the site's part in a simulated run.

Like the real one, it only keeps state for coordination.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from uuid import UUID

from barnraise.coordination.divergence import RECENT_VERSIONS, Rollback, judge
from barnraise.coordination.heals import describe_heal, repair_steps
from barnraise.coordination.leases import Asker, Denial, size_lease
from barnraise.coordination.merges import Arrival, Merge, plan_merge
from barnraise.coordination.pace import Pace, measure_pace
from barnraise.coordination.position import Position
from barnraise.coordination.rounds import PendingLease, decide_closing, members_of, too_late
from barnraise.coordination.schedule import Place, head_start_after, write_lease
from barnraise.coordination.shares import Author
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.plan import Plan
from barnraise.protocol.work import Lease, VersionName
from barnraise.simulation.clock import Clock
from barnraise.simulation.history import Entry, Version
from barnraise.simulation.learner import Learner
from barnraise.simulation.scenario import merge_seconds

_WEIGHT_BYTES = 4


class VirtualSite:
    def __init__(
        self,
        plan: Plan,
        learner: Learner,
        clock: Clock,
        streak_of: Callable[[str], int],
        on_new_round: Callable[[], None],
    ) -> None:
        self._plan, self._learner, self._clock = plan, learner, clock
        self._streak_of, self._on_new_round = streak_of, on_new_round
        self.versions = [Version(learner.untrained_loss)]
        self.position = Position()
        self.healed_steps = 0
        """Training again from before each attack would have taken this many steps."""
        self._merging = False
        self._cursor = self._issued = 0
        self._pending: dict[UUID, PendingLease] = {}
        self._arrived: dict[UUID, tuple[Entry, float]] = {}
        self._heals: list[Callable[[], None]] = []
        self._latest: dict[str, Lease] = {}
        self._measured: dict[str, Pace] = {}
        self._present: dict[str, Pace | None] = {}

    @property
    def present(self) -> Mapping[str, Pace | None]:
        return self._present

    @property
    def steps_left(self) -> int:
        return self._plan.total_steps - self.position.spent

    @property
    def busy(self) -> bool:
        return self._merging or self.steps_left > 0 or bool(self._heals)

    @property
    def stalled(self) -> bool:
        """Return whether the open round waits for nobody, so that devices should ask again."""
        members = members_of(list(self._pending.values()), self._clock.now)
        return not self._merging and all(member.accepted for member in members)

    def set_present(self, device: str, present: bool) -> None:
        if present == (device in self._present):
            return
        if present:
            self._present[device] = self._measured.get(device)
        else:
            del self._present[device]
        for lease, held in self._pending.items():
            if held.device == device:
                self._pending[lease] = replace(held, holder_present=present)

    def ask(self, device: str, head_steps: int, busy: Collection[str]) -> Lease | Denial:
        self.set_present(device, True)
        for lease in [k for k, t in self._pending.items() if t.device == device and not t.accepted]:
            del self._pending[lease]
            self._measured.pop(device, None)
            self._present[device] = None
        if self._merging:
            return Denial("the site is merging", to_all=True)
        plan, position, now = self._plan, self.position, self._clock.now
        head = head_start_after(self._latest[device], head_steps, position) if head_steps else None
        asker = Asker(device, head.steps if head else 0, busy)
        grant = size_lease(asker, self._present, list(self._pending.values()), plan, position, now)
        if isinstance(grant, Denial):
            return grant

        self._issued += 1
        start = VersionName(number=position.number, hash="0" * 64)
        place = Place(position.number + 1, start, position, self._learner.shards, self._cursor)
        terms, self._cursor = write_lease(UUID(int=self._issued), plan, place, grant, head)
        self._latest[device] = terms
        self._pending[terms.id] = PendingLease(
            device=device,
            steps=terms.head_steps + terms.steps,
            rounds_late=0,
            issued_at=now,
            expected_at=None if grant.expected_seconds is None else now + grant.expected_seconds,
            overdue_at=now + grant.overdue_seconds,
            holder_present=True,
        )
        return terms

    def accept(self, entry: Entry, length: float, seconds: tuple[float, float]) -> None:
        """Accept an update, and measure its device's pace.

        `seconds` holds the time that the whole lease took, and the time of its training.
        """
        device, lease = entry.device, entry.lease.id
        pace = measure_pace(
            self._measured.get(device), entry.own_steps, entry.update.size, *seconds
        )
        self._measured[device] = pace
        if device in self._present:
            self._present[device] = pace
        if held := self._pending.get(lease):  # If not, it is too late to merge.
            self._pending[lease] = replace(
                held, steps=entry.steps, handed_in_at=self._clock.now, accepted=True
            )
            self._arrived[lease] = entry, length

    def refuse(self, entry: Entry) -> None:
        self._pending.pop(entry.lease.id, None)
        self._arrived.pop(entry.lease.id, None)

    def expel(self, device: str) -> None:
        self.set_present(device, False)
        for lease in [lease for lease, held in self._pending.items() if held.device == device]:
            del self._pending[lease]
            self._arrived.pop(lease, None)

    def order_heal(self, entries: Collection[Entry], by_rollback: bool = False) -> None:
        self._heals.append(partial(self._heal, entries, by_rollback))

    def close_if_due(self) -> None:
        plan, pacing, now = self._plan, self._plan.traits.pacing, self._clock.now
        pending = list(self._pending.values())
        if self._merging:
            return
        if self._heals and (self.steps_left <= 0 or not members_of(pending, now)):
            self._make_version(self._heals.pop(0))
        elif self.steps_left > 0 and decide_closing(pending, pacing, self.steps_left, now).close:
            arrivals, entries = [], [entry for entry, _ in self._arrived.values()]
            for lease, (entry, length) in self._arrived.items():
                entry.rounds_late = self._pending.pop(lease).rounds_late
                author = Author(entry.device, self._streak_of(entry.device))
                arrivals.append(Arrival(entry.steps, entry.rounds_late, length, author))
            merge = plan_merge(plan, self.position, list(self._present.values()), arrivals)
            self._arrived = {}
            self._pending = {
                lease: replace(held, rounds_late=held.rounds_late + 1)
                for lease, held in self._pending.items()
                if not too_late(held.rounds_late + 1, pacing)
            }
            self._make_version(partial(self._merge, entries, merge))

    def _make_version(self, make: Callable[[], None]) -> None:
        def finish() -> None:
            make()
            self._merging = False
            self._on_new_round()

        self._merging = True
        self._clock.after(merge_seconds(self._plan), finish)

    def _merge(self, entries: list[Entry], merge: Merge) -> None:
        position = self.position
        for entry, share, scale in zip(entries, merge.shares, merge.scales, strict=True):
            entry.share, entry.scale = share, scale
        entries = [entry for entry in entries if entry.share]
        result = self._learner.merge(position.number + 1, [e.weighted for e in entries], merge.step)
        recent = {
            number: self.versions[number].check_loss
            for number in range(len(self.versions))[-RECENT_VERSIONS:]
            if self.versions[number].era == position.era
        }
        if rollback := judge(result.check_loss, recent, position, result.loss_without_it):
            self._recover(rollback)
            return
        merged = [(entry.steps, entry.share) for entry in entries]
        self.position = position.after_merge(merged, merge_seconds(self._plan))
        version = Version(result.check_loss, result.patch_bytes, position.era, step=merge.step)
        self.versions.append(replace(version, updates=entries, choices=merge.choices))
        for entry in entries:
            entry.merged_into = self.position.number

    def _recover(self, rollback: Rollback) -> None:
        if rollback.give_up:
            raise BarnraiseError(
                f"The run diverged {self.position.rollbacks + 1} times. "
                "Lower training.learning_rate or method.outer_rate."
            )
        self.position = self.position.after_rollback()
        self._roll_back(rollback.to, rollback.reason)

    def _roll_back(self, to: int, reason: str) -> None:
        self._learner.roll_back(self.position.number, to)
        undone = self.versions[to + 1 :]
        for version in undone:
            version.undone = True
        self._begin_era(Version(self.versions[to].check_loss, rollback=reason), whole=bool(undone))

    def _heal(self, entries: Collection[Entry], by_rollback: bool) -> None:
        doomed = {
            entry: entry.merged_into
            for entry in entries
            if entry.merged_into and not (entry.removed or self.versions[entry.merged_into].undone)
        }
        if not doomed:
            return
        first = min(doomed.values())
        later = [version for version in self.versions[first:] if not version.undone]
        later_steps = sum(entry.steps for version in later for entry in version.updates)
        steps = sum(entry.steps for entry in doomed)
        refund = repair_steps(self._plan, self.position, steps, later_steps)
        self.position = self.position.after_heal(refund)
        self.healed_steps += later_steps
        if by_rollback:
            self._roll_back(first - 1, f"The run went back to before round {first}.")
            return
        merges = [
            (
                version.step,
                [e.weighted for e in version.updates if not (e.removed or e in doomed)],
                [e.weighted for e in version.updates if e in doomed],
            )
            for version in later
            if version.step
        ]
        loss = self._learner.heal(self.position.number, merges)
        for entry in doomed:
            entry.removed = True
        words = describe_heal(self.position.number, len(doomed), first, refund)
        self._begin_era(Version(loss, heal=words), whole=True)

    def _begin_era(self, version: Version, whole: bool) -> None:
        version.era = self.position.era
        version.download_bytes = _WEIGHT_BYTES * self._plan.blueprint.trained * whole
        self.versions.append(version)
        self._pending, self._arrived = {}, {}
