"""A model of paths has levels of modules, and each path takes one module on each level."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from barnraise.protocol.limits import MAX_PATHS
from barnraise.protocol.messages import Message
from barnraise.protocol.section import Section, whole

OWN = "own"
_MAX_LEVELS = 8
_Choices = Annotated[int, Field(ge=1, le=MAX_PATHS, strict=True)] | Literal["own"]


class PathsSection(Section):
    levels: list[_Choices] = Field(
        min_length=1,
        max_length=_MAX_LEVELS,
        description=f"the modules of each of up to {_MAX_LEVELS} levels, such as [2, 2], "
        'with "own" where each path has its own',
    )
    layers: list[Annotated[int, Field(ge=1, le=256)]] | None = Field(
        None, max_length=_MAX_LEVELS, description="the layers of each level, such as [3, 1]"
    )
    prefix: int | None = whole(1, 256, None)
    reroutings: int = whole(0, 8, 1)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if not 2 <= self.count <= MAX_PATHS:
            raise ValueError(f"levels must multiply to 2 to {MAX_PATHS} paths, not {self.count:,}.")
        if self.layers and len(self.layers) != len(self.levels):
            raise ValueError("give layers for each of the levels.")
        return self

    @property
    def count(self) -> int:
        return _count(self.levels)


class Paths(Message):
    """This part of a plan lays out the model's paths.

    Paths, levels and modules count from 0 in code, and from 1 for people.
    """

    levels: list[_Choices]
    layers: list[int] = Field(description="The number of layers on each level.")
    prefix: int = Field(
        description="The number of tokens at the start of a row or a prompt by which it is routed."
    )
    reroutings: int

    @property
    def count(self) -> int:
        return _count(self.levels)

    def modules_in(self, level: int) -> int:
        return self.count if (choices := self.levels[level]) == OWN else int(choices)

    def modules_of(self, path: int) -> list[int]:
        """Return the module that a path takes on each level.

        From path to path, the last shared level changes fastest.
        """
        return [
            path if choices == OWN else path // _count(self.levels[level + 1 :]) % int(choices)
            for level, choices in enumerate(self.levels)
        ]

    def users_of(self, level: int, module: int) -> list[int]:
        return [path for path in range(self.count) if self.modules_of(path)[level] == module]

    def share_of(self, level: int) -> float:
        """Return the share of a path's step by which its module on that level moves.

        The steps of n paths add up to the square root of n times one step.
        """
        return math.sqrt(self.modules_in(level) / self.count)

    def level_of(self, layer: int) -> int:
        return next(n for n in range(len(self.layers)) if layer < sum(self.layers[: n + 1]))

    def name_of(self, path: int) -> str:
        """Name a path, as in "path 2-1", by its modules on the levels that offer a choice."""
        chosen = zip(self.levels, self.modules_of(path), strict=True)
        return "path " + "-".join(str(n + 1) for choices, n in chosen if choices not in (OWN, 1))


def _count(levels: list[_Choices]) -> int:
    return math.prod(choices for choices in levels if isinstance(choices, int))
