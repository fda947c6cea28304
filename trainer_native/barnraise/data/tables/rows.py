"""This module defines the rows that every format of table gives, and their columns' usual names."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from barnraise.data.files import File
from barnraise.data.refusals import RowError
from barnraise.data.text import compose
from barnraise.protocol.sources import Layout

MAX_ROW_CHARACTERS = 8_000_000
TOO_LONG = f"It is over {MAX_ROW_CHARACTERS:,} characters long."

Row = dict[str, Any]
Rows = Iterator[tuple[int, Row | RowError]]
"""Each row comes with the line on which it starts."""

CHATS = ("messages", "conversations", "conversation", "chat", "dialogue", "dialog", "turns")
INSTANCES = "instances"
PROMPTS = ("instruction", "prompt", "question", "query", "problem")
ANSWERS = ("output", "answer", "response", "completion", "solution")
# These often mean something else, so they count only where the names above are missing.
RARE_PROMPTS = ("instructions", "questions", "input", "inputs", "input_text", "human", "user", "q")
RARE_ANSWERS = (
    "outputs",
    "answers",
    "output_text",
    "target_text",
    "targets",
    "assistant",
    "reply",
    "target",
    "bot",
    "a",
)
CONTEXTS = (
    "input",
    "context",
    "passage",
    "paragraph",
    "article",
    "document",
    "story",
    "background",
)
REASONINGS = (
    *("reasoning_content", "reasoning", "thinking", "thought", "thoughts", "rationale"),
    *("cot", "chain_of_thought", "complex_cot", "reasoning_trace"),
)
PREFERENCES = (
    ("chosen", "rejected"),
    ("accepted", "rejected"),
    ("preferred", "rejected"),
    ("preferred", "dispreferred"),
    ("preferred", "non_preferred"),
    ("good", "bad"),
    ("better", "worse"),
)
"""Each pair names the better of two answers and then the worse.

Either word may be a part of a longer name.
"""
SYSTEMS = ("system", "system_prompt", "system_message")
TEXTS = ("text", "content", "body", "document", "passage", "article", "story", "sentence")
USUAL = frozenset(
    (
        *CHATS,
        INSTANCES,
        *PROMPTS,
        *ANSWERS,
        *RARE_PROMPTS,
        *RARE_ANSWERS,
        *CONTEXTS[:2],
        *TEXTS,
        *PREFERENCES[0],
    )
)

_MAX_NAME_LENGTH = 200
_OPENING_FENCE = re.compile(r"\A```\w*(?=\n)")
_SEPARATORS = re.compile(r"[\s_-]+")


class UnclearRowError(Exception):
    """A row's answer can be read in two ways, and only a template can say which is meant."""

    def __init__(self, found: str, doubt: str, template: str) -> None:
        self._found, self._doubt, self._template = found, doubt, template

    def problem(self, line: int) -> str:
        return (
            f"has {self._found} on line {line:,}, {self._doubt}. "
            f"Give the answer as a template that says which, such as {self._template}"
        )


def key_of(name: str) -> str:
    """Return the key for a column's name, such as `system_prompt` for ` System Prompt`."""
    return _key_of(name[:_MAX_NAME_LENGTH])


@lru_cache(maxsize=4096)
def _key_of(name: str) -> str:
    return _SEPARATORS.sub("_", compose(name).replace("\u200b", "").strip().casefold())


def is_template(value: str) -> bool:
    return "{{" in value or "{%" in value


def expected_keys(layout: Layout) -> frozenset[str]:
    """Return the keys of the names by which a header can be told from the rows around it."""
    given = filter(
        None, (layout.text, layout.prompt, layout.answer, layout.messages, layout.system)
    )
    return USUAL | {key_of(value) for value in given if not is_template(value)}


def table_text(file: File) -> Iterator[str]:
    """Yield a table's text in pieces.

    The code fence around a table that was copied from a chat becomes empty lines.
    """
    pieces = file.text()
    held, fenced = _OPENING_FENCE.subn("", next(pieces, ""))
    for piece in pieces:
        yield held
        held = piece
    yield held.rstrip().removesuffix("\n```") if fenced else held


def lines_of(pieces: Iterable[str]) -> Iterator[str]:
    """Yield lines with their line ends. A line that is too long is cut, to just over the limit."""
    rest = ""
    for piece in pieces:
        *lines, last = piece.split("\n")
        for line in lines:
            yield f"{rest}{line}\n"
            rest = ""
        if len(rest) <= MAX_ROW_CHARACTERS:
            rest += last
    if rest:
        yield rest
