"""The site's part in a simulated run. Like the real one, it only keeps state for coordination."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from uuid import UUID

from barnraise.coordination.divergence import RECENT_VERSIONS, Rollback, judge
from barnraise.coordination.leases import Asker, Denial, size_lease
from barnraise.coordination.outer import choose_outer_step
from barnraise.coordination.pace import Pace, measure_pace
from barnraise.coordination.position import Position
from barnraise.coordination.rounds import (
    PendingLease,
    decide_closing,
    members_of,
    merge_weights,
    too_late,
)
from barnraise.coordination.schedule import Place, head_start_after, write_lease
from barnraise.coordination.settings import choose_settings
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.plan import Plan
from barnraise.protocol.settings import Choice, OuterStep
from barnraise.protocol.work import Lease, VersionName
from barnraise.simulation.clock import Clock
from barnraise.simulation.learner import Learner, Update
from barnraise.simulation.scenario import merge_seconds

_WEIGHT_BYTES = 4


@dataclass(frozen=True)
class Merged:
    """An entry of the history."""

    lease: UUID
    device: str
    steps: int
    rounds_late: int
    weight: float


@dataclass
class Version:
    check_loss: float
    download_bytes: int = 0
    """For a device that holds the version before."""
    rollbacks: int = 0
    cause: str = ""
    undone: bool = False
    updates: list[Merged] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)


class VirtualSite:
    def __init__(
        self, plan: Plan, learner: Learner, clock: Clock, on_new_round: Callable[[], None]
    ) -> None:
        self._plan, self._learner, self._clock = plan, learner, clock
        self._on_new_round = on_new_round
        self.versions = [Version(learner.untrained_loss)]
        self.position = Position()
        self._merging = False
        self._cursor = self._issued = 0
        self._pending: dict[UUID, PendingLease] = {}
        self._updates: dict[UUID, Update] = {}
        self._latest: dict[str, Lease] = {}
        self._measured: dict[str, Pace] = {}
        self._present: dict[str, Pace | None] = {}

    @property
    def steps_left(self) -> int:
        return self._plan.total_steps - self.position.steps

    @property
    def stalled(self) -> bool:
        """Whether the open round counts on nobody, so that waiting devices should ask again."""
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

    def ask(self, device: str, head_steps: int) -> Lease | Denial:
        self.set_present(device, True)
        for lease in [k for k, t in self._pending.items() if t.device == device and not t.accepted]:
            del self._pending[lease]
            self._measured.pop(device, None)
            self._present[device] = None
        if self._merging:
            return Denial("the site is merging", to_all=True)
        plan, position, now = self._plan, self.position, self._clock.now
        head = head_start_after(self._latest[device], head_steps, position) if head_steps else None
        asker, pending = Asker(device, head.steps if head else 0), list(self._pending.values())
        grant = size_lease(asker, self._present, pending, plan, position, now)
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

    def accept(self, device: str, steps: int, update: Update, seconds: tuple[float, float]) -> None:
        """The update of the device's latest lease. `seconds` are all, and those of training."""
        pace = measure_pace(self._measured.get(device), steps, update.size, *seconds)
        self._measured[device] = pace
        if device in self._present:
            self._present[device] = pace
        lease = self._latest[device]
        if held := self._pending.get(lease.id):  # If not, it is too late to merge.
            self._pending[lease.id] = replace(
                held, steps=lease.head_steps + steps, handed_in_at=self._clock.now, accepted=True
            )
            self._updates[lease.id] = update
        self.close_if_due()

    def refuse(self, device: str) -> None:
        self._pending.pop(self._latest[device].id, None)
        self.close_if_due()

    def close_if_due(self) -> None:
        plan, pacing, now = self._plan, self._plan.traits.pacing, self._clock.now
        pending = list(self._pending.values())
        if self._merging or self.steps_left <= 0:
            return
        if not decide_closing(pending, pacing, self.steps_left, now).close:
            return
        closed = {lease: self._pending.pop(lease) for lease in self._updates}
        weights = merge_weights([(t.steps, t.rounds_late) for t in closed.values()], pacing)
        entries = [
            Merged(lease, held.device, held.steps, held.rounds_late, weight)
            for (lease, held), weight in zip(closed.items(), weights, strict=True)
        ]
        updates = list(zip(self._updates.values(), weights, strict=True))
        settings = choose_settings(plan, self.position, list(self._present.values()))
        steps = sum(entry.steps for entry in entries)
        step, choices = choose_outer_step(plan, self.position, settings, weights, steps)
        self._merging, self._updates = True, {}
        self._pending = {
            lease: replace(held, rounds_late=held.rounds_late + 1)
            for lease, held in self._pending.items()
            if not too_late(held.rounds_late + 1, pacing)
        }
        self._clock.after(merge_seconds(plan), lambda: self._merge(entries, updates, step, choices))

    def _merge(
        self,
        entries: list[Merged],
        updates: list[tuple[Update, float]],
        step: OuterStep,
        choices: list[Choice],
    ) -> None:
        position = self.position
        result = self._learner.merge(position.number + 1, updates, step)
        recent = {
            number: self.versions[number].check_loss
            for number in range(len(self.versions))[-RECENT_VERSIONS:]
            if self.versions[number].rollbacks == position.rollbacks
        }
        if rollback := judge(result.check_loss, recent, position):
            self._roll_back(rollback)
        else:
            version = Version(result.check_loss, result.patch_bytes, position.rollbacks)
            self.versions.append(replace(version, updates=entries, choices=choices))
            merged = [(entry.steps, entry.weight) for entry in entries]
            self.position = position.after_merge(merged, merge_seconds(self._plan))
        self._merging = False
        self._on_new_round()
        self.close_if_due()  # Updates may have arrived during the merge.

    def _roll_back(self, rollback: Rollback) -> None:
        if rollback.give_up:
            raise BarnraiseError(
                f"The run diverged {self.position.rollbacks + 1} times. "
                "Lower training.learning_rate or method.outer_rate."
            )
        self.position = self.position.after_rollback()
        self._learner.roll_back(self.position.number, rollback.to)
        undone = self.versions[rollback.to + 1 :]
        for version in undone:
            version.undone = True
        download = _WEIGHT_BYTES * self._plan.architecture.parameters if undone else 0
        loss = self.versions[rollback.to].check_loss
        self.versions.append(Version(loss, download, self.position.rollbacks, rollback.reason))
        self._pending, self._updates = {}, {}
