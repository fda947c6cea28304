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
    version: Count | None = Field(
        None,
        description="The number of the checkpoint that becomes the tree's base. By default, it is "
        "the newest.",
    )


class TreeChange(Message):
    served: bool


class NewExpert(Message):
    run: Count = Field(
        description="The id of the expert's run, which must be a finished fine-tune of the tree's "
        "base."
    )
    subject: Name
    under: Name | None = Field(
        None,
        description="The wider subject under which the expert is attached. By default, it is "
        "attached to the base.",
    )


class Fitness(Message):
    """Fitness is the site's evaluation of an expert, beside the parent it was proposed under."""

    loss: float = Field(description="The expert's loss on its own held-out data.")
    parent_loss: float = Field(description="The parent's loss on the expert's held-out data.")
    found: float = Field(
        description="The share of the expert's held-out prompts that the router would send to it."
    )
    taken: float = Field(
        description="The share of the parent's held-out prompts that the router would send to the "
        "expert."
    )


class ExpertInfo(Message):
    id: int
    subject: str
    under: str | None
    run: int
    version: int
    state: Literal["evaluating", "proposed", "admitted"]
    fitness: Fitness | None
    problem: str = Field(
        description="The reason why the expert could not be evaluated, or gets no prompts. It is "
        "empty if there is no problem."
    )


class TreeInfo(Message):
    name: str = Field(
        description="The name that the tree has in a recipe's `model.pretrained`, and in the API "
        "under /v1/."
    )
    version: int = Field(description="The number of the version that is the tree's base.")
    served: bool
    experts: list[ExpertInfo] = Field(
        description="The tree's experts. One that is only proposed is shown only to the people "
        "concerned."
    )
    url: str


class TreeFile(FileInfo):
    run: int = Field(description="The id of the run that holds the file's blob.")


class TreeFiles(Message):
    files: list[TreeFile]
    router: Blob
    texts: dict[str, str] = Field(
        description="The contents of the folder's text files, by file name. They include "
        "routes.json, the card and the manifest."
    )
    taint: str
