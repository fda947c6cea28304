"""The supervisor and its training process exchange these messages, one line of JSON at a time."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, TypeAdapter

from barnraise.protocol.hatch import Hatch
from barnraise.protocol.messages import Blob, Message
from barnraise.protocol.stages import Chain, Drawing, Pipeline
from barnraise.protocol.work import (
    Appraisal,
    CachedExpert,
    Hardware,
    Hop,
    Lease,
    Measures,
    Posting,
    Replay,
    RunBrief,
    Sum,
    Writing,
)

LOST_TOUCH = "The group's ranks lost touch, or one of them hung. The group forms again."
"""When one rank has failed, the other ranks fail with this message."""


class Place(Message):
    """A place says where a training process stands in its group."""

    rank: int
    ranks: int
    sharers: int
    """This many ranks share the process's memory, counting itself."""
    host: str
    """Rank 0 listens on this address."""
    port: int
    patience_seconds: float
    """The process waits this long for the other ranks within a step."""


class Setup(Message):
    """A setup says how a training process is started."""

    device: str = "auto"
    threads: int
    unit: str = ""
    """This field names the unit that the agent trains on, so other agents see that it is taken."""
    memory_bytes: int | None = None
    memory_share: float = 1.0
    """Training may take this share of the free memory, which falls each time a run does not fit."""
    low_priority: bool = False
    scratch: Path | None = None
    place: Place | None = None


class Follow(Message):
    """This order loads and applies a route's hops, whose files are in `blobs` by their hashes."""

    type: Literal["follow"] = "follow"
    run: RunBrief
    route: list[Hop]
    blobs: Path


class SaveSnapshot(Message):
    """This order saves the weights as the last `Follow` left them, for a later process to load."""

    type: Literal["save_snapshot"] = "save_snapshot"
    path: Path


class Train(Message):
    type: Literal["train"] = "train"
    lease: Lease
    blobs: Path
    update: Path


class RunAhead(Message):
    """This order takes the steps of the lease's `next_head_start`."""

    type: Literal["run_ahead"] = "run_ahead"
    lease: Lease
    blobs: Path


class Tune(Message):
    """This order finds the fastest way to take a step like those of the lease."""

    type: Literal["tune"] = "tune"
    lease: Lease
    blobs: Path
    compiling: bool


class RunInspection(Message):
    type: Literal["run_inspection"] = "run_inspection"
    run: RunBrief
    task: Annotated[Replay | Appraisal, Field(discriminator="type")]
    blobs: Path
    result: Path
    """A replay's update is written to this file."""
    compare_with: Path | None = None


class TryOut(Message):
    """With this order the site tries out a recipe.

    The process takes the lease's steps from `weights`, all on the lease's first batch.
    """

    type: Literal["try_out"] = "try_out"
    run: RunBrief
    weights: Blob
    lease: Lease
    blobs: Path


class Ask(Message):
    """With this order the playground writes from a prompt, or classifies the picture in a shard."""

    type: Literal["ask"] = "ask"
    run: RunBrief
    weights: Blob
    task: Writing | Path
    blobs: Path


class TakeStage(Message):
    """This order loads the posting's stage in place of any model. Envelopes go through `hatch`."""

    type: Literal["take_stage"] = "take_stage"
    posting: Posting
    blobs: Path
    scratch: Path
    hatch: Hatch


class JoinPipeline(Message):
    type: Literal["join_pipeline"] = "join_pipeline"
    lease: Lease
    pipeline: Pipeline
    blobs: Path
    update: Path
    dossier: Path | None


class Write(Message):
    """This order makes the stage lead a chain's answer. The tokens come back in `Progress`."""

    type: Literal["write"] = "write"
    chain: Chain
    cached_expert: CachedExpert | None = None


class Examine(Message):
    """With this order the site redoes one member's part of a pipeline's lease from dossiers."""

    type: Literal["examine"] = "examine"
    run: RunBrief
    lease: Lease
    pipeline: Pipeline
    member: int
    start: Sum
    shapes: dict[str, list[int]]
    blobs: Path
    dossiers: dict[int, Path]
    update: Path | None


class CheckAnswer(Message):
    """With this order the site checks an answer.

    The process measures how likely it is that `weights` wrote the tokens from index `first` on.
    """

    type: Literal["check_answer"] = "check_answer"
    run: RunBrief
    weights: Blob
    blobs: Path
    tokens: list[int]
    first: int
    drawing: Drawing


class CarryOn(Message):
    """The supervisor answers each `Progress` with this message, which says whether to go on."""

    type: Literal["carry_on"] = "carry_on"
    yes: bool


class Interrupt(Message):
    """This order abandons the step that is under way. It alone may be sent at any time."""

    type: Literal["interrupt"] = "interrupt"


class Ready(Message):
    type: Literal["ready"] = "ready"
    hardware: Hardware


class Holding(Message):
    type: Literal["holding"] = "holding"
    hash: str


class Progress(Message):
    type: Literal["progress"] = "progress"
    steps: int
    tokens: list[int] = []


class Trained(Message):
    type: Literal["trained"] = "trained"
    steps: int
    loss: float
    seconds: float
    unsaved: bytes | None = None
    """This field holds the update itself, if it could not be written to disk."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Replayed(Message):
    type: Literal["replayed"] = "replayed"
    distance: float | None


class Measured(Message):
    type: Literal["measured"] = "measured"
    measures: Measures


class Tried(Message):
    type: Literal["tried"] = "tried"
    losses: list[float]
    """The list has each step's loss, up to the first that was not finite."""
    step_seconds: float


class Answered(Message):
    type: Literal["answered"] = "answered"
    text: str = ""
    chances: list[float] = []


class Staged(Message):
    """This reply follows taking a stage, a pipeline's lease, or writing an answer.

    Only a pipeline's last conductor fills in `trained`.
    """

    type: Literal["staged"] = "staged"
    key: str
    operations_per_second: float
    steps: int = 0
    trained: Trained | None = None
    passes: list[int] = []


class Examined(Message):
    type: Literal["examined"] = "examined"
    distance: float
    complete: bool


class Checked(Message):
    type: Literal["checked"] = "checked"
    regrets: list[float]


class Done(Message):
    type: Literal["done"] = "done"


class Interrupted(Message):
    """The work was interrupted with nothing to show, and the process lives on."""

    type: Literal["interrupted"] = "interrupted"


class Failed(Message):
    type: Literal["failed"] = "failed"
    reason: str
    out_of_memory: bool = False


OnRun = Follow | RunInspection | TryOut | Ask | CheckAnswer
"""These orders say which run's model they need."""
OnStage = TakeStage | JoinPipeline | Write | Examine
Order = OnRun | OnStage | SaveSnapshot | Train | RunAhead | Tune | CarryOn | Interrupt
Reply = (
    Ready
    | Holding
    | Progress
    | Trained
    | Replayed
    | Measured
    | Tried
    | Answered
    | Staged
    | Examined
    | Checked
    | Done
    | Interrupted
    | Failed
)

ORDERS: TypeAdapter[Order] = TypeAdapter(Annotated[Order, Field(discriminator="type")])
REPLIES: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="type")])
