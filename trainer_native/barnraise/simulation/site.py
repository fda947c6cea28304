"""The site's part in a simulated run. Like the real one, it only keeps state for coordination."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from uuid import UUID

from barnraise.coordination.leases import Denial, Progress, capacity, measure_speed, size_lease
from barnraise.coordination.rounds import (
    PendingLease,
    decide_closing,
    members_of,
    merge_weights,
    too_late,
)
from barnraise.coordination.schedule import Place, write_lease
from barnraise.coordination.versions import MAX_DISCARDS_IN_A_ROW
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.plan import Plan
from barnraise.protocol.work import Lease, VersionName
from barnraise.simulation.clock import Clock
from barnraise.simulation.learner import Learner
from barnraise.simulation.scenario import MERGE_SECONDS_PER_PARAMETER


@dataclass(frozen=True)
class Merged:
    """An entry of the history."""

    lease: UUID
    device: str
    steps: int
    rounds_late: int
    weight: float


class VirtualSite:
    def __init__(
        self, plan: Plan, learner: Learner, clock: Clock, on_new_round: Callable[[], None]
    ) -> None:
        self._plan, self._learner, self._clock = plan, learner, clock
        self._on_new_round = on_new_round
        self.history: list[list[Merged]] = []
        """The updates of each version after the first."""
        self.merged_steps = 0
        self._sequential_steps = 0.0
        self._round, self._merging, self._discards = 1, False, 0
        self._cursor = self._issued = 0
        self._pending: dict[UUID, PendingLease] = {}
        self._updates: dict[UUID, bytes] = {}
        self._measured: dict[str, float] = {}
        self._present: dict[str, float | None] = {}

    @property
    def version(self) -> int:
        return len(self.history)

    @property
    def steps_left(self) -> int:
        return self._plan.total_steps - self.merged_steps

    @property
    def stalled(self) -> bool:
        """Whether the open round counts on nobody, so that waiting devices should ask again."""
        return not self._merging and not self._members()

    @property
    def full(self) -> bool:
        return self._members() >= capacity(self._plan)

    def _members(self) -> int:
        return len(members_of(list(self._pending.values()), self._clock.now))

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

    def ask(self, device: str) -> Lease | None:
        self.set_present(device, True)
        for lease in [k for k, t in self._pending.items() if t.device == device and not t.accepted]:
            del self._pending[lease]
            self._measured.pop(device, None)
            self._present[device] = None
        if self._merging:
            return None
        now, progress = self._clock.now, Progress(self._plan, self.version, self.steps_left)
        grant = size_lease(device, self._present, list(self._pending.values()), progress, now)
        if isinstance(grant, Denial):
            return None

        self._issued += 1
        start = VersionName(number=self.version, hash="0" * 64)
        place = Place(self._round, start, self.merged_steps, self._sequential_steps, self._cursor)
        terms = write_lease(UUID(int=self._issued), self._plan, self._learner.shards, place, grant)
        self._cursor += grant.steps * self._plan.batch
        self._pending[terms.id] = PendingLease(
            device=device,
            steps=grant.steps,
            rounds_late=0,
            issued_at=now,
            expected_at=None if grant.expected_seconds is None else now + grant.expected_seconds,
            overdue_at=now + grant.overdue_seconds,
            holder_present=True,
        )
        return terms

    def accept(self, device: str, lease: UUID, steps: int, update: bytes, seconds: float) -> None:
        speed = measure_speed(self._measured.get(device), steps, seconds)
        self._measured[device] = speed
        if device in self._present:
            self._present[device] = speed
        if held := self._pending.get(lease):  # If not, it is too late to merge.
            now = self._clock.now
            self._pending[lease] = replace(held, steps=steps, handed_in_at=now, accepted=True)
            self._updates[lease] = update
        self.close_if_due()

    def refuse(self, lease: UUID) -> None:
        self._pending.pop(lease, None)
        self.close_if_due()

    def close_if_due(self) -> None:
        pending = list(self._pending.values())
        if self._merging or not decide_closing(pending, self.steps_left, self._clock.now).close:
            return
        closed = {lease: self._pending.pop(lease) for lease in self._updates}
        weights = merge_weights([(held.steps, held.rounds_late) for held in closed.values()])
        entries = [
            Merged(lease, held.device, held.steps, held.rounds_late, weight)
            for (lease, held), weight in zip(closed.items(), weights, strict=True)
        ]
        updates = list(zip(self._updates.values(), weights, strict=True))
        self._merging, self._updates = True, {}
        self._pending = {
            lease: replace(held, rounds_late=held.rounds_late + 1)
            for lease, held in self._pending.items()
            if not too_late(held.rounds_late + 1)
        }
        seconds = MERGE_SECONDS_PER_PARAMETER * self._plan.architecture.parameters
        self._clock.after(seconds, lambda: self._conclude(entries, self._learner.merge(updates)))

    def _conclude(self, entries: list[Merged], objection: str | None) -> None:
        self._discards = self._discards + 1 if objection else 0
        if self._discards >= MAX_DISCARDS_IN_A_ROW:
            raise BarnraiseError(
                f"The run diverged after version {self.version}: {objection}. "
                "Lower training.learning_rate."
            )
        if not objection:
            self.history.append(entries)
            self.merged_steps += sum(entry.steps for entry in entries)
            self._sequential_steps += sum(entry.steps * entry.weight for entry in entries)
        self._round, self._merging = self._round + 1, False
        self._on_new_round()
