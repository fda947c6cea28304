"""This module drives a run's engine on a virtual clock, as the site's owners do on the real one.

It can crash between any two effects, and can pass the run back and forth between two owners.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from barnraise.coordination.leases import Denial
from barnraise.coordination.schedule import Shard
from barnraise.coordination.states import UpdateState
from barnraise.engine import effects, events, machine
from barnraise.engine.effects import Effect
from barnraise.engine.state import Engine
from barnraise.protocol.messages import Problem
from barnraise.protocol.work import Lease
from barnraise.simulation.clock import Clock
from barnraise.simulation.database import Database

Answer = Lease | Denial | Problem | None
_SWEEP_SECONDS = 1.0
_NOT_STORED = (effects.Reply, effects.SetTimer, effects.StartScreening)
"""A crash after the commit loses these effects. All others are rows, or jobs that are rows."""


class NoReplyError(Exception):
    """The owner crashed before it replied, so the caller cannot know what became of its event."""


@dataclass
class _Owner:
    engine: Engine | None = None
    epoch: int = -1


class Driver:
    def __init__(
        self,
        database: Database,
        clock: Clock,
        shards: Callable[[], Sequence[Shard]],
        inform: Callable[[Engine, events.Event], None],
        carry_out: Callable[[Effect], None],
    ) -> None:
        """Set the driver up. `inform` gives the engine the facts that change outside the run."""
        self._database, self._clock, self._shards = database, clock, shards
        self._inform, self._carry_out = inform, carry_out
        self._owner, self._other = _Owner(), _Owner()
        self._timer_at = math.inf
        self._to_do, self._is_busy = deque[Effect](), False
        self._random = random.Random(0)
        self.crash_chance = 0.0
        """An owner crashes with this chance before each effect, and is replaced as often."""
        self.crashes = self.takeovers = 0

    @property
    def engine(self) -> Engine:
        """Return the owner's engine, which is loaded anew if another has raised the epoch."""
        owner = self._owner
        if not owner.engine or owner.epoch != self._database.epoch:
            owner.engine, owner.epoch = self._database.load(self._shards()), self._database.epoch
        owner.engine.now = self._clock.now
        return owner.engine

    def ask(self, event: events.Event) -> Answer:
        """Handle a device's event, and return the reply. Raise `NoReplyError` on a crash."""
        if (batch := self._commit(event)) is None:
            raise NoReplyError
        answer, has_survived = self._follow_up(batch)
        if not has_survived:
            raise NoReplyError
        return answer

    def insist(self, event: events.Event) -> None:
        """Handle a job's event. A job is a row, so it is tried until its commit stands."""
        while (batch := self._commit(event)) is None:
            pass
        self._follow_up(batch)

    def _commit(self, event: events.Event) -> list[Effect] | None:
        """Play the event and commit its effects, or return None if the owner crashed first."""
        if self._strikes():
            self._owner, self._other = self._other, self._owner
            self.takeovers += 1
        batch = self._play(engine := self.engine, event)
        if any(self._crashes() for _ in batch):
            return None
        self._database.commit(engine, batch)
        return batch

    def _play(self, engine: Engine, event: events.Event) -> list[Effect]:
        engine.shards = self._shards()
        self._inform(engine, event)
        return machine.handle(engine, event, self._clock.now)

    def _follow_up(self, batch: list[Effect]) -> tuple[Answer, bool]:
        answer, has_survived = None, True
        for effect in batch:
            if isinstance(effect, _NOT_STORED) and (not has_survived or self._crashes()):
                has_survived = False
                continue
            if isinstance(effect, effects.Reply):
                answer = effect.answer
            elif isinstance(effect, effects.SetTimer):
                self._set_timer(effect.at)
            else:
                self._to_do.append(effect)
        if not self._is_busy:  # An effect can cause events, whose effects then wait their turn.
            self._is_busy = True
            while self._to_do:
                self._carry_out(self._to_do.popleft())
            self._is_busy = False
        return answer, has_survived

    def _set_timer(self, at: float) -> None:
        if at < self._timer_at:
            self._timer_at = at
            self._clock.at(at, partial(self._ring, at))

    def _ring(self, at: float) -> None:
        if at == self._timer_at:
            self._timer_at = math.inf
            self.insist(events.Timer())

    def _strikes(self) -> bool:
        return bool(self.crash_chance) and self._random.random() < self.crash_chance

    def _crashes(self) -> bool:
        if crashes := self._strikes():
            self.crashes += 1
            self._owner, self._timer_at = _Owner(), math.inf
            self._clock.after(_SWEEP_SECONDS, self._sweep)
        return crashes

    def _sweep(self) -> None:
        """Take up what a crash left undone, as the site's sweep does."""
        engine = self.engine
        unscreened = engine.updates_in(UpdateState.RECEIVED)
        self._to_do += [effects.StartScreening(engine.leases[u.lease], u) for u in unscreened]
        self.insist(events.Timer())
