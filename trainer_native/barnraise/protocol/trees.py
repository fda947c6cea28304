"""A tree of experts goes by the number of the run whose checkpoint is its base."""

import re
from typing import Literal

from pydantic import Field

from barnraise.protocol.messages import Blob, Count, Message, Name
from barnraise.protocol.resources import FileInfo

BASE_NAME = "base"


def tree_name(run: int) -> str:
    """Return the name that a tree has in `model.pretrained`, and under /v1/."""
    return f"tree:{run}"


def tree_in(name: str) -> int | None:
    found = re.fullmatch(r"tree:([0-9]{1,18})", name)
    return int(found[1]) if found else None


class NewTree(Message):
    version: Count | None = Field(None, description="A checkpoint. By default the newest.")


class TreeChange(Message):
    served: bool


class NewExpert(Message):
    run: Count = Field(description="A finished fine-tune of the tree's base.")
    subject: Name
    under: Name | None = Field(None, description="A wider subject. By default, the base.")


class Fitness(Message):
    """Fitness is the site's evaluation of an expert, beside the parent it was proposed under."""

    loss: float = Field(description="On its own held-out data.")
    parent_loss: float = Field(description="On the same data.")
    found: float = Field(description="The share of its held-out prompts that would reach it.")
    taken: float = Field(description="The share of the parent's that would.")


class ExpertInfo(Message):
    id: int
    subject: str
    under: str | None
    run: int
    version: int
    state: Literal["evaluating", "proposed", "admitted"]
    fitness: Fitness | None
    problem: str = Field(description="Why it could not be evaluated, or gets no prompts.")


class TreeInfo(Message):
    name: str = Field(description="For `model.pretrained`, and under /v1/.")
    version: int = Field(description="The base's.")
    served: bool
    experts: list[ExpertInfo] = Field(description="Proposals are shown to those concerned.")
    url: str


class TreeFile(FileInfo):
    run: int = Field(description="Whose blob it is.")


class TreeFiles(Message):
    files: list[TreeFile]
    router: Blob
    texts: dict[str, str] = Field(description="routes.json, the card, the manifest and so on.")
    taint: str
