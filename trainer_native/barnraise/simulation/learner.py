"""The model's side of a simulated run, and a stand-in for it."""

from collections.abc import Sequence
from typing import Protocol

from barnraise.coordination.schedule import Shard
from barnraise.protocol.messages import Blob
from barnraise.protocol.methods import PATCH_CODEC, UPDATE_CODEC
from barnraise.protocol.plan import Plan
from barnraise.protocol.work import Lease


class Learner(Protocol):
    shards: Sequence[Shard]
    update_bytes: int
    patch_bytes: int
    check_loss: float
    """Of the newest version."""

    def train(self, lease: Lease, steps: int) -> bytes:
        """The update of the lease's first `steps`, from the newest version."""

    def merge(self, updates: Sequence[tuple[bytes, float]]) -> str | None:
        """Publish the next version, or say why not."""


class StandIn:
    """Does no training, so that coordination can be tried with any number of devices."""

    check_loss = 0.0

    def __init__(self, plan: Plan) -> None:
        self.shards: Sequence[Shard] = [Shard(Blob(hash="0" * 64, size=0), rows=10**9)]
        self.update_bytes = plan.architecture.parameters * UPDATE_CODEC.bits // 8
        self.patch_bytes = plan.architecture.parameters * PATCH_CODEC.bits // 8

    def train(self, lease: Lease, steps: int) -> bytes:
        return b""

    def merge(self, updates: Sequence[tuple[bytes, float]]) -> str | None:
        return None
