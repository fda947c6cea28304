"""A virtual site's database keeps what the engine saves, and loads an engine from that again."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from barnraise.coordination.audits import AUDIT_WINDOW_HOURS
from barnraise.coordination.position import Position
from barnraise.coordination.schedule import Shard
from barnraise.engine.effects import DropAudit, Effect, Save
from barnraise.engine.records import Audit, Lease, Member, Record, Round, Update
from barnraise.engine.state import Engine
from barnraise.protocol.plan import Plan
from barnraise.protocol.resources import RunState

NO_HASH = "0" * 64
_SCALARS = ("state", "position", "cursor", "spreads", "has_had_an_audit")


class Database:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.epoch = self.cursor = 0
        self.state, self.position = RunState.RUNNING, Position()
        self.spreads: list[float] = []
        self.has_had_an_audit = False
        self.members: dict[str, Member] = {}
        self.leases: dict[UUID, Lease] = {}
        self.updates: dict[UUID, Update] = {}
        self.rounds = {1: Round(1)}
        self.audits: dict[UUID, Audit] = {}
        """Only the open audits are here."""
        self._held = defaultdict[str, deque[tuple[float, int]]](deque)

    @property
    def round(self) -> Round:
        return next(reversed(self.rounds.values()))

    def load(self, shards: Sequence[Shard]) -> Engine:
        """Raise the epoch, and return an engine that holds under the new one."""
        self.epoch += 1
        streaks = defaultdict[str, int](int)
        for member in self.members.values():
            streaks[member.account] = max(streaks[member.account], member.streak)
        return Engine(
            self._plan,
            secret=str(self._plan.seed).encode(),
            head_hash=NO_HASH,
            round=self.round,
            shards=shards,
            members=dict(self.members),
            leases=dict(self.leases),
            updates=dict(self.updates),
            audits=dict(self.audits),
            streaks=dict(streaks),
            served_at={lease.device: lease.issued_at for lease in self.leases.values()},
            **{name: getattr(self, name) for name in _SCALARS},
        )

    def commit(self, engine: Engine, batch: Sequence[Effect]) -> None:
        for name in _SCALARS:
            setattr(self, name, getattr(engine, name))
        for effect in batch:
            if isinstance(effect, Save):
                self._save(effect.record, effect.before)
            elif isinstance(effect, DropAudit):
                del self.audits[effect.lease]

    def edit(self, before: Record, after: Record | None) -> None:
        """Change or delete a record without the engine, as the real site's pages and jobs do."""
        self.epoch += 1
        if after:
            self._save(after, before)
        else:
            del self._table_of(before)[before.key]

    def hold(self, account: str, millicredits: int, now: float) -> None:
        self._held[account].append((now, millicredits))

    def stake_of(self, account: str, now: float) -> int:
        """Return the account's credit that has yet to settle."""
        held = self._held[account]
        while held and held[0][0] <= now - 3_600 * AUDIT_WINDOW_HOURS:
            held.popleft()
        return sum(millicredits for _, millicredits in held)

    def _save(self, record: Record, before: Record | None) -> None:
        table = self._table_of(record)
        assert table.get(record.key) == before, (
            "the engine's history has forked from the stored one"
        )
        table[record.key] = record
        if isinstance(record, Audit) and record.ruling:
            del table[record.key]

    def _table_of(self, record: Record) -> dict[Any, Any]:
        tables: dict[type, dict[Any, Any]] = {
            Member: self.members,
            Lease: self.leases,
            Update: self.updates,
            Round: self.rounds,
            Audit: self.audits,
        }
        return tables[type(record)]
