"""What the supervisor and its training process say to each other, one line of JSON at a time."""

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
"""What the others fail with when one rank has failed."""


class Place(Message):
    """A training process's, in a group."""

    rank: int
    ranks: int
    sharers: int
    """The ranks that share its memory, with itself."""
    host: str
    """Where rank 0 listens."""
    port: int
    patience_seconds: float
    """How long it waits for the others within a step."""


class Setup(Message):
    """How a training process is started."""

    device: str = "auto"
    threads: int
    unit: str = ""
    """The name of what an agent trains on, by which other agents see that it is taken."""
    memory_bytes: int | None = None
    memory_share: float = 1.0
    """Of what is free. It falls each time that a run turns out not to fit."""
    low_priority: bool = False
    scratch: Path | None = None
    place: Place | None = None


class Follow(Message):
    """Load and apply these hops, whose blobs are in `blobs` under their hashes."""

    type: Literal["follow"] = "follow"
    run: RunBrief
    route: list[Hop]
    blobs: Path


class SaveSnapshot(Message):
    """Write the weights as they were last followed, for a later process to load."""

    type: Literal["save_snapshot"] = "save_snapshot"
    path: Path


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


class RunInspection(Message):
    type: Literal["run_inspection"] = "run_inspection"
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


class TakeStage(Message):
    """Hold the posting's stage in place of any model, and take envelopes through `hatch`."""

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
    """Lead an answer. Its tokens come in `Progress`."""

    type: Literal["write"] = "write"
    chain: Chain
    cached_expert: CachedExpert | None = None


class Examine(Message):
    """The site's: do one member's part of a pipeline's lease again, from the dossiers."""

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
    """The site's: see how likely it is that `weights` wrote the tokens from place `first` on."""

    type: Literal["check_answer"] = "check_answer"
    run: RunBrief
    weights: Blob
    blobs: Path
    tokens: list[int]
    first: int
    drawing: Drawing


class CarryOn(Message):
    """The answer to `Progress`."""

    type: Literal["carry_on"] = "carry_on"
    yes: bool


class Interrupt(Message):
    """Give up the step that is under way. This alone can be sent at any time."""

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
    """The update, if the disk would not take it."""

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
    """Up to the first that was not finite."""
    step_seconds: float


class Answered(Message):
    type: Literal["answered"] = "answered"
    text: str = ""
    chances: list[float] = []


class Staged(Message):
    """After taking a stage, and after a pipeline's lease. Only its last conductor has `trained`."""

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
    """With nothing to show. The process lives on."""

    type: Literal["interrupted"] = "interrupted"


class Failed(Message):
    type: Literal["failed"] = "failed"
    reason: str
    out_of_memory: bool = False


OnRun = Follow | RunInspection | TryOut | Ask | CheckAnswer
"""Those that say which run's model they need."""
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
