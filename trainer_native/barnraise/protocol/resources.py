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
_TRAINING_TIME = "Since the run was started, without its pauses and stops."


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
    path: str = Field(description="owner/slug")
    name: str
    description: str
    status: str = Field(description="pending, approved or rejected")
    url: str
    private: bool = False
    role: str | None = Field(None, description="The caller's: helper, editor, admin or owner.")


class FileInfo(Blob):
    name: str


class Evaluation(Message):
    """An evaluation measures a checkpoint on the whole held-out part of the data."""

    version: int
    loss: float
    accuracy: float | None = Field(description="Of a classifier.")
    samples: list[str] = Field(description="One for each of the run's prompts.")


class BlendedPart(Message):
    run: int
    name: str
    weight: float
    losses: list[float] = Field([], description="On the held-out data of each part in turn.")


class Comparison(Message):
    parts: list[BlendedPart]
    losses: list[float] = Field([], description="The merged model's, on the same data.")


class RunInfo(Message):
    id: int
    name: str
    project: str
    state: RunState
    status: str = Field(description="What the run is doing or waiting for, in words.")
    note: str = Field(description="Why the site failed or paused the run, if it did.")
    plan: Plan | None = Field(description="Once the run has been prepared.")
    settings: list[Choice] = Field(description="What the site has chosen, and why.")
    rollbacks: list[str] = Field(description="Each time that the run went back, in words.")
    heals: list[str] = Field(description="Each heal that has been applied or undone, in words.")
    access: Access
    parameters: int | None
    tokens: int = Field(description="Tokens merged so far.")
    progress: float = Field(description="From 0 to 1. A heal adds to the budget, and lowers it.")
    version: int | None
    devices: int = Field(description="Devices that are helping now.")
    training_loss: float | None
    evaluation: Evaluation | None
    comparison: Comparison | None = Field(description="Of a merged model with its parts.")
    url: str
    paths: list[int] = Field([], description="Of a model of paths: the run of each.")
    whole: int | None = Field(None, description="Of a path: the run that it is part of.")
    stopped: bool = Field(False, description="The operator holds it back, whatever its state.")
    training_seconds: float = Field(0, description=_TRAINING_TIME)

    @property
    def shown_state(self) -> str:
        return STOPPED if self.stopped else self.state.value


class MoreTokens(Message):
    tokens: int = Field(ge=1, le=MAX_TOKENS)


class NewClone(Message):
    name: Name | None = None
    start: bool = Field(True, description="If not, it waits in the state ready.")


class NewFork(MoreTokens):
    name: Name | None = None
    version: Count | None = Field(None, description="A checkpoint's. By default, the newest.")


class NewBlend(Message):
    """This request names finished fine-tunes of one base, to be merged into one model."""

    name: Name | None = None
    runs: list[Count] = Field(min_length=2, max_length=MAX_BLENDED)
    weights: list[Annotated[float, Field(gt=0, le=2)]] | None = Field(
        None, description="For what each has learnt. By default, equal ones that sum to 1."
    )


class VersionInfo(Message):
    number: int
    hash: str
    created_at: datetime
    tokens: int
    training_loss: float | None = Field(description="As devices reported it for the round.")
    check_loss: float = Field(description="On a small fixed sample of the held-out part.")
    held_out_loss: float | None = Field(description="On the whole held-out part; checkpoints only.")
    checkpoint: bool
    parent: int | None
    cause: str = Field(description="Why this version is a rollback or a heal, if it is one.")
    patch: Blob | None
    taint: str = Field("", description="Why it is tainted, for a checkpoint or the newest version.")
    training_seconds: float = Field(0, description=_TRAINING_TIME)


class UpdateInfo(Message):
    """This message describes one update in a run's history."""

    lease: str
    account: str
    device: str
    hash: str | None = Field(description="Once it is settled.")
    state: str
    steps: int
    tokens: int
    start_version: int
    merged_into: int | None
    weight: float | None
    reason: str
    replayable: bool = Field(description="Whether it is settled, and can be done again.")
    dropped: bool = Field(False, description="It was merged, and a rollback or a heal undid that.")


class ModelFiles(Message):
    """This message lists the files of a folder that `from_pretrained` loads."""

    version: int
    hash: str
    files: list[FileInfo]
    texts: dict[str, str] = Field(description="Its card and its manifest, by name.")
    taint: str = Field("", description="What work it holds that a heal has marked, if any.")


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
    held: float = Field(description="Of that credit, what an audit may yet take back.")
    tokens: int


class Standing(Placing):
    account: str


class TeamStanding(Placing):
    team: str = Field(description="As in its address.")
    name: str


class ProjectStanding(Placing):
    project: str = Field(description="Its owner/slug.")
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
    version: Count | None = Field(None, description="A checkpoint. By default the newest.")
    compressed: bool = Field(True, description="Whether activations go in bfloat16.")


class ServiceInfo(Message):
    model: str = Field(description="Its name under /v1/.")
    version: Count
    devices: list[Count] = Field(description="In each stage.")
    waiting_for: str | None = Field(description="Why it cannot answer now.")
    window: Count = Field(description="The most tokens in a prompt and its answer.")
    credit_per_1000_tokens: float
