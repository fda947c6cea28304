"""This module defines the updates and versions that a virtual site keeps."""

from dataclasses import dataclass, field

from barnraise.protocol.settings import Choice, OuterStep
from barnraise.protocol.work import Lease
from barnraise.simulation.learner import Update


@dataclass(eq=False)
class Entry:
    """An entry is an update that was handed in."""

    device: str
    lease: Lease
    own_steps: int
    update: Update
    is_lost: bool = False
    """If this is true, the update is damaged on its way, and screening refuses it."""
    credits: int = 0
    rounds_late: int = 0
    merged_into: int | None = None
    share: float = 0.0
    scale: float = 1.0
    removed: bool = False

    @property
    def steps(self) -> int:
        return self.lease.head_steps + self.own_steps

    @property
    def weighted(self) -> tuple[Update, float]:
        return self.update, self.share * self.scale


@dataclass
class Version:
    check_loss: float
    download_bytes: int = 0
    """A device that holds the version before must download this much."""
    era: int = 0
    rollback: str = ""
    heal: str = ""
    undone: bool = False
    updates: list[Entry] = field(default_factory=list)
    step: OuterStep | None = None
    choices: list[Choice] = field(default_factory=list)
