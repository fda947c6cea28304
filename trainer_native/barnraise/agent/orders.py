"""What the supervisor and its training process say to each other, one line of JSON at a time."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from barnraise.protocol.messages import Blob, Message
from barnraise.protocol.work import (
    Appraisal,
    Hardware,
    Hop,
    Lease,
    Measures,
    Replay,
    RunBrief,
    Writing,
)


class Follow(Message):
    """Load and apply these hops, whose blobs are in `blobs` under their hashes."""

    type: Literal["follow"] = "follow"
    run: RunBrief
    route: list[Hop]
    blobs: Path


class Train(Message):
    type: Literal["train"] = "train"
    lease: Lease
    blobs: Path
    update: Path


class RunAhead(Message):
    """Do the lease's `next_head_start`."""

    type: Literal["run_ahead"] = "run_ahead"
    lease: Lease
    blobs: Path


class Tune(Message):
    """Find the fastest way to take a step like this lease's."""

    type: Literal["tune"] = "tune"
    lease: Lease
    blobs: Path
    compiling: bool


class RunErrand(Message):
    type: Literal["run_errand"] = "run_errand"
    run: RunBrief
    task: Annotated[Replay | Appraisal, Field(discriminator="type")]
    blobs: Path
    result: Path
    """Where a replay's update goes."""
    compare_with: Path | None = None


class TryOut(Message):
    """The site's trial of a recipe: the lease's steps from `weights`, all on its first batch."""

    type: Literal["try_out"] = "try_out"
    run: RunBrief
    weights: Blob
    lease: Lease
    blobs: Path


class Ask(Message):
    """The playground's: write from a prompt, or classify the picture in a shard."""

    type: Literal["ask"] = "ask"
    run: RunBrief
    weights: Blob
    task: Writing | Path
    blobs: Path


class CarryOn(Message):
    """The answer to `Progress`."""

    type: Literal["carry_on"] = "carry_on"
    yes: bool


class Ready(Message):
    type: Literal["ready"] = "ready"
    hardware: Hardware


class Holding(Message):
    type: Literal["holding"] = "holding"
    hash: str


class Progress(Message):
    type: Literal["progress"] = "progress"
    steps: int


class Trained(Message):
    type: Literal["trained"] = "trained"
    steps: int
    loss: float
    seconds: float


class Replayed(Message):
    type: Literal["replayed"] = "replayed"
    distance: float | None


class Measured(Message):
    type: Literal["measured"] = "measured"
    measures: Measures


class Tried(Message):
    type: Literal["tried"] = "tried"
    losses: list[float]
    """Up to the first that was not finite."""
    step_seconds: float


class Answered(Message):
    type: Literal["answered"] = "answered"
    text: str = ""
    chances: list[float] = []


class Tuned(Message):
    type: Literal["tuned"] = "tuned"


class Failed(Message):
    type: Literal["failed"] = "failed"
    reason: str


OnRun = Follow | RunErrand | TryOut | Ask
"""Those that say which run's model they need."""
Order = Follow | Train | RunAhead | Tune | RunErrand | TryOut | Ask | CarryOn
Reply = (
    Ready | Holding | Progress | Trained | Replayed | Measured | Tried | Answered | Tuned | Failed
)

ORDERS: TypeAdapter[Order] = TypeAdapter(Annotated[Order, Field(discriminator="type")])
REPLIES: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="type")])
