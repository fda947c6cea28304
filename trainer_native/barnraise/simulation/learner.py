"""The model's side of a simulated run, and a stand-in for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from barnraise.coordination.schedule import Shard
from barnraise.protocol.codecs import Codec
from barnraise.protocol.messages import Blob
from barnraise.protocol.plan import Plan
from barnraise.protocol.settings import OuterStep
from barnraise.protocol.work import Lease


@dataclass(frozen=True)
class Update:
    size: int
    frame: bytes = b""


@dataclass(frozen=True)
class Result:
    check_loss: float
    patch_bytes: int


class Learner(Protocol):
    shards: Sequence[Shard]
    untrained_loss: float

    def train(self, device: str, lease: Lease, steps: int) -> Update:
        """The update of the lease's head start and its first `steps`."""

    def merge(
        self, number: int, updates: Sequence[tuple[Update, float]], step: OuterStep
    ) -> Result:
        """Make version `number` from the one before it."""

    def roll_back(self, number: int, to: int) -> None:
        """Make version `number` a copy of a recent one, in place of what the merge made."""


class StandIn:
    """Does no training, so that coordination can be tried with any number and size of devices."""

    untrained_loss = 0.0

    def __init__(self, plan: Plan) -> None:
        self.shards: Sequence[Shard] = [Shard(Blob(hash="0" * 64, size=0), rows=10**9)]
        self._values = plan.architecture.parameters / plan.traits.fragments

    def train(self, device: str, lease: Lease, steps: int) -> Update:
        return Update(self._bytes(lease.codec))

    def merge(
        self, number: int, updates: Sequence[tuple[Update, float]], step: OuterStep
    ) -> Result:
        return Result(self.untrained_loss, self._bytes(step.codec))

    def roll_back(self, number: int, to: int) -> None:
        pass

    def _bytes(self, codec: Codec) -> int:
        return round(self._values * codec.bits / 8)
