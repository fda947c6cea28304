"""What reading a source gives, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypedDict

from barnraise.protocol.sources import Layout


@dataclass(frozen=True)
class Excerpt:
    part: str = ""
    """A file within an archive. Empty stands for all of them."""
    lines: Sequence[Sequence[int]] | None = None
    """Pairs of the line before the first, and the last. None stands for all."""

    def holds(self, part: str, line: int) -> bool:
        within = self.lines is None or any(first < line <= end for first, end in self.lines)
        return within and self.part in ("", part)


@dataclass(frozen=True)
class Source:
    name: str
    """As its owner knows it. `path` may be named by a hash."""
    path: Path
    """A file or a folder."""
    layout: Layout = field(default_factory=Layout)
    withdrawn: Sequence[Excerpt] = ()


class Turn(TypedDict):
    role: Literal["system", "user", "assistant", "tool"]
    content: str


@dataclass(frozen=True, slots=True)
class Placed:
    part: str
    """The file within an archive or a folder, or else empty."""
    line: int
    """The line or row on which it starts, from 1."""


@dataclass(frozen=True, slots=True)
class Passage(Placed):
    """A piece of a plain text file. The file's pieces come in order, and join with nothing."""

    text: str


@dataclass(frozen=True, slots=True)
class Document(Placed):
    text: str


@dataclass(frozen=True, slots=True)
class Chat(Placed):
    turns: list[Turn]
    """They end with an answer."""


@dataclass(frozen=True, slots=True)
class Picture(Placed):
    label: str
    content: bytes


Record = Passage | Document | Chat | Picture
