"""Asking for work, doing it, and handing it in."""

from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field, RootModel

from barnraise.protocol import limits
from barnraise.protocol.architectures import Architecture
from barnraise.protocol.messages import Blob, Count, Hash, Message, Name, Problem


class Hardware(Message):
    kind: Name
    description: Name
    memory_bytes: Count


class VersionName(Message):
    number: Count
    hash: Hash


class ReplicaState(Message):
    """The weights that a device holds, with the hash that it computed from them."""

    run: Count
    version: VersionName


class WorkRequest(Message):
    protocol: int = limits.PROTOCOL_VERSION
    hardware: Hardware
    replica: ReplicaState | None = None
    failed_run: Count | None = Field(None, description="If training has just failed, on which run.")


class Codec(Message):
    name: Literal["two_level", "uniform"]
    bits: int = Field(ge=1, le=8)
    block: int = Field(ge=8, le=65_536, multiple_of=8)


class Optimiser(Message):
    """Settings of the AdamW that starts fresh in each lease."""

    beta1: float = Field(ge=0, lt=1)
    beta2: float = Field(ge=0, lt=1)
    epsilon: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    gradient_clip: float = Field(gt=0)


class DataRange(Message):
    """`count` rows of a shard, from place `first` of the order that `seed` gives."""

    shard: Blob
    seed: int = Field(ge=0, lt=2**32)
    first: Count
    count: Count


class Lease(Message):
    """One piece of work. Its result depends only on what stands here."""

    id: UUID
    round: Count
    start: VersionName
    data: list[DataRange]
    batch: int = Field(ge=1, le=limits.MAX_BATCH)
    rates: list[float] = Field(min_length=1, max_length=limits.MAX_LEASE_STEPS)
    optimiser: Optimiser
    codec: Codec
    seconds: float = Field(description="After this long, hand in the steps that are done.")

    @property
    def steps(self) -> int:
        return len(self.rates)


class RunBrief(Message):
    id: Count
    name: str
    project: str
    architecture: Architecture
    context: int = Field(ge=1, le=limits.MAX_CONTEXT)
    patch_codec: Codec
    progress: float


class Hop(Message):
    """A checkpoint to load or a patch to apply, and the version that must result."""

    kind: Literal["checkpoint", "patch"]
    blob: Blob
    version: VersionName


class Assignment(Message):
    """Follow `route` to the newest version, then do `lease`. With no lease, ask again."""

    type: Literal["assignment"] = "assignment"
    run: RunBrief
    route: list[Hop]
    lease: Lease | None


class Wait(Message):
    """Ask again after `seconds`, or sooner when the socket says `wake`."""

    type: Literal["wait"] = "wait"
    reason: str
    seconds: float
    idle: bool = Field(False, description="There is no run to help, as opposed to a round's wait.")


class Work(RootModel[Annotated[Assignment | Wait, Field(discriminator="type")]]):
    """The answer to a `WorkRequest`."""


class Report(Message):
    """What a device says about the update that it uploads."""

    start: Hash
    steps: int = Field(ge=1, le=limits.MAX_LEASE_STEPS)
    loss: float = Field(ge=0, le=1e4)


class Receipt(Message):
    """The site holds the update durably. Until it is screened, `state` is `received`."""

    lease: UUID
    hash: Hash
    state: str
    refusal: Problem | None = None
