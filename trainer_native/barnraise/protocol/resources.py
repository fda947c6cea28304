"""These messages describe projects, runs and models, as scientists and the public see them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, StringConstraints

from barnraise.protocol.limits import MAX_BLENDED, MAX_DESCRIPTION_LENGTH, MAX_TOKENS
from barnraise.protocol.messages import Blob, Count, Message, Name
from barnraise.protocol.plan import Plan
from barnraise.protocol.recipe import Access
from barnraise.protocol.settings import Choice
from barnraise.protocol.work import Replay, RunBrief

Item = TypeVar("Item", bound=Message)

STOPPED = "stopped"
"""People are shown this word in place of the state of a run that the operator holds back."""
_TRAINING_TIME = "The time since the run was started, not counting its pauses and stops."


class RunState(StrEnum):
    PREPARING = "preparing"
    READY = "ready"
    RUNNING = "running"
    PAUSED = "paused"
    FINISHING = "finishing"
    FINISHED = "finished"
    CANCELLED = "cancelled"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self in (RunState.FINISHED, RunState.CANCELLED, RunState.FAILED)


class Page(Message, Generic[Item]):
    """A page is a part of a list. Pass `next` as `offset` to get the rest."""

    items: list[Item]
    next: int | None

    @classmethod
    def model_parametrized_name(cls, params: tuple[Any, ...]) -> str:
        return f"{params[0].__name__}Page"  # OpenAPI allows no brackets in a name.


Description = Annotated[
    str, StringConstraints(max_length=MAX_DESCRIPTION_LENGTH, pattern=r"^[^\x00]*$")
]


class NewProject(Message):
    name: Name
    description: Description = ""
    private: bool = False


class ProjectInfo(Message):
    path: str = Field(description="The project's path, as owner/slug.")
    name: str
    description: str
    status: str = Field(
        description="The state of the project's approval: pending, approved or rejected."
    )
    url: str
    private: bool = False
    role: str | None = Field(
        None,
        description="The caller's role in the project, if any: helper, editor, admin or owner.",
    )


class FileInfo(Blob):
    name: str


class Evaluation(Message):
    """An evaluation measures a checkpoint on the whole held-out part of the data."""

    version: int
    loss: float
    accuracy: float | None = Field(
        description="The share of the held-out pictures that a classifier labels correctly. It is "
        "null for a language model."
    )
    samples: list[str] = Field(
        description="The texts that the checkpoint wrote, one for each of the run's prompts."
    )


class BlendedPart(Message):
    run: int
    name: str
    weight: float
    losses: list[float] = Field(
        [],
        description="This part's loss on the held-out data of each part, in the order of `parts`.",
    )


class Comparison(Message):
    parts: list[BlendedPart]
    losses: list[float] = Field(
        [],
        description="The merged model's loss on the held-out data of each part, in the order of "
        "`parts`.",
    )


class RunInfo(Message):
    id: int
    name: str
    project: str
    state: RunState
    status: str = Field(description="What the run is doing or waiting for, in words.")
    note: str = Field(description="The reason why the site failed or paused the run, if it did.")
    plan: Plan | None = Field(
        description="The run's recipe with every default filled in. It is null until the run has "
        "been prepared."
    )
    settings: list[Choice] = Field(
        description="The settings that the site has chosen for the run, each with its reason."
    )
    rollbacks: list[str] = Field(
        description="A description of each time that the run went back to an earlier version."
    )
    heals: list[str] = Field(
        description="A description of each heal that has been applied or undone."
    )
    access: Access
    parameters: int | None
    tokens: int = Field(description="The number of tokens whose training has been merged so far.")
    progress: float = Field(
        description="The share of the budget that has been spent, from 0 to 1. A heal adds to the "
        "budget, and so lowers this share."
    )
    version: int | None
    devices: int = Field(description="The number of devices that are helping the run now.")
    training_loss: float | None
    evaluation: Evaluation | None
    comparison: Comparison | None = Field(
        description="The comparison of a merged model with its parts. It is null for any other run."
    )
    url: str
    paths: list[int] = Field(
        [], description="The id of each path's run, if this run is a model of paths."
    )
    whole: int | None = Field(
        None,
        description="The id of the model of paths to which this run belongs, if the run is a path.",
    )
    stopped: bool = Field(
        False, description="Whether the site's operator holds the run back, whatever its state."
    )
    training_seconds: float = Field(0, description=_TRAINING_TIME)

    @property
    def shown_state(self) -> str:
        return STOPPED if self.stopped else self.state.value


class MoreTokens(Message):
    tokens: int = Field(ge=1, le=MAX_TOKENS)


class NewClone(Message):
    name: Name | None = None
    start: bool = Field(
        True,
        description="Whether the new run starts by itself. If not, it waits in the state `ready`.",
    )


class NewFork(MoreTokens):
    name: Name | None = None
    version: Count | None = Field(
        None,
        description="The number of the checkpoint from which the new run starts. By default, it "
        "is the newest.",
    )


class NewBlend(Message):
    """This request names finished fine-tunes of one base, to be merged into one model."""

    name: Name | None = None
    runs: list[Count] = Field(min_length=2, max_length=MAX_BLENDED)
    weights: list[Annotated[float, Field(gt=0, le=2)]] | None = Field(
        None,
        description="The weight of what each of `runs` has learnt, in the same order. By default, "
        "the weights are equal and sum to 1.",
    )


class VersionInfo(Message):
    number: int
    hash: str
    created_at: datetime
    tokens: int
    training_loss: float | None = Field(
        description="The training loss that devices reported for the round that made this version."
    )
    check_loss: float = Field(
        description="The version's loss on a small fixed sample of the held-out data."
    )
    held_out_loss: float | None = Field(
        description="The version's loss on all of the held-out data. Only checkpoints have it."
    )
    checkpoint: bool
    parent: int | None
    cause: str = Field(
        description="The reason why this version is a rollback or a heal, if it is one."
    )
    patch: Blob | None
    taint: str = Field(
        "",
        description="The reason why the version is tainted, if it holds work that a heal has "
        "marked. It is given only for a checkpoint or the newest version.",
    )
    training_seconds: float = Field(0, description=_TRAINING_TIME)


class UpdateInfo(Message):
    """This message describes one update in a run's history."""

    lease: str
    account: str
    device: str
    hash: str | None = Field(
        description="The update's hash. It is null until the update is settled."
    )
    state: str
    steps: int
    tokens: int
    start_version: int
    merged_into: int | None
    weight: float | None
    reason: str
    replayable: bool = Field(
        description="Whether the update is settled, and its lease can be done again to check it."
    )
    dropped: bool = Field(
        False, description="Whether the update was merged, and then undone by a rollback or a heal."
    )


class ModelFiles(Message):
    """This message lists the files of a folder that `from_pretrained` loads."""

    version: int
    hash: str
    files: list[FileInfo]
    texts: dict[str, str] = Field(
        description="The contents of the folder's text files, such as its card and its manifest, "
        "by file name."
    )
    taint: str = Field(
        "",
        description="A description of the work in the model that a heal has marked. It is empty "
        "if there is none.",
    )


class Ranked(StrEnum):
    PEOPLE = "people"
    TEAMS = "teams"
    PROJECTS = "projects"


class Period(StrEnum):
    """A period follows the calendar, in UTC. A week begins on Monday."""

    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    ALL = "all"


class Placing(Message):
    rank: int
    credit: float
    held: float = Field(description="The part of `credit` that an audit may yet take back.")
    tokens: int


class Standing(Placing):
    account: str


class TeamStanding(Placing):
    team: str = Field(
        description="The team's slug, as it appears in the address of the team's page."
    )
    name: str


class ProjectStanding(Placing):
    project: str = Field(description="The project's path, as owner/slug.")
    name: str


class Standings(Message):
    """Standings are a part of a leaderboard. Pass `next` as `offset` to get the rest."""

    items: list[Standing] | list[TeamStanding] | list[ProjectStanding]
    next: int | None


class SettledLease(Message):
    """This message holds all that is needed to check an update whose audit window has ended."""

    id: str
    account: str
    run: RunBrief
    replay: Replay
    update: Blob
    tolerance: float
    deposit: float = Field(description="The credit that a false challenge loses.")


class ChallengeInfo(Message):
    audit: int
    deposit: float
    url: str


class NewService(Message):
    version: Count | None = Field(
        None, description="The number of the checkpoint to serve. By default, it is the newest."
    )
    compressed: bool = Field(
        True, description="Whether activations travel between devices in bfloat16."
    )


class ServiceInfo(Message):
    model: str = Field(description="The name by which the API under /v1/ knows the model.")
    version: Count
    devices: list[Count] = Field(
        description="The number of devices that can serve each stage of the model."
    )
    waiting_for: str | None = Field(
        description="The reason why the model cannot answer now. It is null if the model can."
    )
    window: Count = Field(
        description="The most tokens that a prompt and its answer may have together."
    )
    credit_per_1000_tokens: float
