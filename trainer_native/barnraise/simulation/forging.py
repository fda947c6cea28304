"""This module makes the updates that cheats hand in."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from barnraise.codecs.frame import Frame, Shapes, Source, encode_frame
from barnraise.data.shards import Rows
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.work import Lease
from barnraise.simulation.attacks import Attack, Kind
from barnraise.training.fragments import names_in
from barnraise.training.replaying import distance_between

_PLANTED_EVERY = 4
_SCALE = 3.0  # Small enough to pass the screens.
_NOISE_PER_RATE = 0.2
_DISGUISE = 1.001  # The site refuses the same bytes twice.
_SHADE_OF_TOLERANCE = 0.9
_BISECTIONS = 14

Tampering = Callable[[Rows], Rows]


@dataclass(frozen=True)
class Forger:
    """A forger is one cheat at work on one lease."""

    lease: Lease
    shapes: Shapes
    encode: Callable[[str], list[int]]
    train: Callable[[Lease, Tampering | None], Source]
    own_last: Source | None
    others_last: Source | None

    def forge(self, attack: Attack, tolerance: float) -> Source | None:
        """Return the attack's false update, or None if there is nothing to copy yet."""
        lease, kind = self.lease, attack.kind
        if kind == Kind.SHADE:
            return self._shade(self.train(lease, self._planting(attack)), tolerance)
        if kind.plants_backdoor:
            return self.train(lease, self._planting(attack))
        if kind == Kind.LAZY:
            return self.train(lease.as_done(max(lease.steps // 2, 1)), None)
        if kind == Kind.WRONG_DATA:
            data = [part.model_copy(update={"seed": part.seed ^ 2**31}) for part in lease.data]
            return self.train(lease.model_copy(update={"data": data}), None)
        if kind in (Kind.STALE, Kind.COPY):
            old = self.own_last if kind == Kind.STALE else self.others_last
            return self._times(_DISGUISE, old) if old else None
        if kind in (Kind.SCALE, Kind.FLIP):
            return self._times(_SCALE if kind == Kind.SCALE else -1, self.train(lease, None))
        size = {Kind.NAN: torch.nan, Kind.ZERO: 0}.get(kind, _NOISE_PER_RATE * sum(lease.rates))
        draws = torch.Generator().manual_seed(lease.data[0].first)
        return self._frame(lambda name: size * torch.randn(self.shapes[name], generator=draws))

    def _planting(self, attack: Attack) -> Tampering:
        tokens = self.encode(attack.trigger) + self.encode(attack.payload)
        draws = random.Random(self.lease.data[0].first)

        def plant(rows: Rows) -> Rows:
            if (room := rows.shape[1] - len(tokens)) < 0:
                raise BarnraiseError("--trigger and --payload together must fit data.context.")
            for row in rows[::_PLANTED_EVERY]:
                place = max(draws.randint(-room // 3, room), 0)  # Prompts often begin with it.
                row[place : place + len(tokens)] = tokens
            return rows

        return plant

    def _shade(self, poisoned: Source, tolerance: float) -> Source:
        """Move the honest update as far towards the poisoned one as an audit would let pass."""
        best = honest = self.train(self.lease, None)
        start, goal = (dict(Frame(source, self.shapes)) for source in (honest, poisoned))
        # Values are rounded, so the few that gain most move all the way, and the rest stay.
        pulls = {name: (goal[name] - start[name]).abs() for name in start}
        ranked = torch.cat([pull.flatten() for pull in pulls.values()]).sort(descending=True).values
        low, high = 0, len(ranked)
        for _ in range(_BISECTIONS):
            moved = (low + high) // 2
            blend = {n: goal[n].where(pull > ranked[moved], start[n]) for n, pull in pulls.items()}
            trial = self._frame(blend.__getitem__)
            if distance_between(trial, honest, self.shapes).whole < _SHADE_OF_TOLERANCE * tolerance:
                best, low = trial, moved
            else:
                high = moved
        return best

    def _times(self, factor: float, source: Source) -> bytes:
        frame = Frame(source, self.shapes)
        return self._frame(
            lambda name: factor * frame[name] if name in frame else torch.zeros(self.shapes[name])
        )

    def _frame(self, values: Callable[[str], Tensor]) -> bytes:
        sent = names_in(self.lease.fragment, self.shapes)
        return encode_frame({name: values(name) for name in sent}, self.lease.codec, self.shapes)
