"""Choosing a table's shape: as its owner says, or else from its names and first rows."""

import re
from collections.abc import Iterable
from statistics import fmean

from barnraise.data.refusals import UnclearLayoutError, listed, quoted
from barnraise.data.tables import rows
from barnraise.data.tables.messages import is_chat
from barnraise.data.tables.rows import Row, is_template, key_of
from barnraise.data.tables.shapes import (
    Chats,
    Column,
    Field,
    Formula,
    Instances,
    Pairs,
    Shape,
    Texts,
)
from barnraise.protocol.sources import Layout

# Beside one long column, others this short are taken for titles, labels or numbers.
_MAX_LABEL_CHARACTERS = 30
_MIN_TEXT_CHARACTERS = 10
_LONG_RATIO = 5
_HEADING = re.compile(r"(?:\S{1,40} ){0,3}\S{0,40}[^\s.!?]")
_REMEDY = "Choose the text, the prompt with the answer, or the messages, or write a template."


class Recogniser:
    """Gives a shape together with a sentence that says what it is."""

    def __init__(self, name: str, columns: list[str], sample: list[Row]) -> None:
        self._name, self._columns, self._sample = name, columns, sample
        self._names = {key_of(column): column for column in reversed(columns)}

    def shape(self, layout: Layout) -> tuple[Shape, str]:
        systems: list[Field] = [self._column(key) for key in rows.SYSTEMS]
        if layout.system:
            systems = [self._field(layout.system, "system")]
        if layout.text:
            return self._texts(self._field(layout.text, "text"))
        if layout.messages:
            return self._chats(self._field(layout.messages, "messages"), systems)
        if layout.prompt and layout.answer:
            prompt = self._field(layout.prompt, "prompt")
            answer = self._field(layout.answer, "answer")
            return self._pairs(Pairs(prompt, answer, systems if layout.system else []))
        return self._usual_chats(systems) or self._usual_texts(layout)

    def _usual_chats(self, systems: list[Field]) -> tuple[Shape, str] | None:
        chats = [k for k in self._names if any(is_chat(row.get(k)) for row in self._sample)]
        if named := self._one_of(key for key in rows.CHATS if key in chats):
            return self._chats(named, systems)
        prompt = self._one_of(rows.PROMPTS) or self._one_of(rows.RARE_PROMPTS, first=True)
        answer = self._one_of(rows.ANSWERS)
        if prompt and not answer:
            rare = [key for key in rows.RARE_ANSWERS if key != "a" or prompt.key == "q"]
            if (answer := self._one_of(rare, first=True)) and "text" in self._names:
                raise self._unclear("could be read as texts or as prompts with answers")
        if prompt:
            contexts = [self._column(key) for key in rows.CONTEXTS if key != prompt.key]
            if answer:
                return self._pairs(Pairs(prompt, answer, systems, contexts, Column("history")))
            if rows.INSTANCES in self._names:
                shape = Instances(Pairs(prompt, Column("output"), systems, contexts))
                return shape, f"Each of the 'instances' is a chat that starts with {prompt.label}."
        if named := self._one_of(chats) or self._one_of(["messages", "conversations"]):
            return self._chats(named, systems)
        return None

    def _usual_texts(self, layout: Layout) -> tuple[Shape, str]:
        if len(self._names) > 1 and (answer := self._one_of(rows.ANSWERS)):
            raise self._unclear(f"has answers in {answer.label}, but no usual name for prompts")
        if {"role", "content"} <= self._names.keys():
            raise self._unclear("has a row for each message, so gather each chat into one row")
        if layout.system:
            raise self._unclear("has no chats to give a system prompt to")
        if text := self._one_of(rows.TEXTS[:1]) or self._one_of(rows.TEXTS):
            return self._texts(text)
        lengths = {key: fmean(_length(row.get(key)) for row in self._sample) for key in self._names}
        longest = max(lengths, key=lambda key: lengths[key], default="")
        length, rest = lengths.pop(longest, 0), max(lengths.values(), default=0)
        least = max(_LONG_RATIO * rest, _MAX_LABEL_CHARACTERS if lengths else _MIN_TEXT_CHARACTERS)
        if length < least or rest > _MAX_LABEL_CHARACTERS:
            raise self._unclear("has none of the usual shapes")
        if not _HEADING.fullmatch(self._names[longest]):
            raise self._unclear("seems to have no header, so add a row that names the columns")
        text = self._column(longest)
        return Texts(text), f"Each row is a text, from {text.label}, the only long column."

    def _texts(self, text: Field) -> tuple[Shape, str]:
        return Texts(text), f"Each row is a text, from {text.label}."

    def _chats(self, messages: Field, systems: list[Field]) -> tuple[Shape, str]:
        sentence = f"Each row is a chat, from {messages.label}."
        return Chats(messages, systems), sentence + self._systems(systems)

    def _pairs(self, pairs: Pairs) -> tuple[Shape, str]:
        present = [column.label for column in pairs.contexts if column.key in self._names]
        prompt = " then ".join([pairs.prompt.label, *present])
        sentence = f"Each row is a chat: the prompt is {prompt}, the answer {pairs.answer.label}."
        return pairs, sentence + self._systems(pairs.systems)

    def _systems(self, systems: list[Field]) -> str:
        present = [s for s in systems if isinstance(s, Formula) or s.key in self._names]
        return f" The system prompt is {present[0].label}." if present else ""

    def _one_of(self, keys: Iterable[str], first: bool = False) -> Column | None:
        found = [key for key in keys if key in self._names]
        found = [key for key in found if any(row.get(key) for row in self._sample)] or found
        found = found[:1] if first else found
        found += [twin for key in found if (twin := f"{key}_(2)") in self._names]
        if len(found) > 1:
            raise self._unclear(
                f"could be read from any of {listed(map(self._names.__getitem__, found))}"
            )
        return self._column(found[0]) if found else None

    def _column(self, key: str) -> Column:
        return Column(self._names.get(key, key))

    def _field(self, value: str, role: str) -> Field:
        if is_template(value):
            return Formula(value, role, self._columns)
        if key_of(value) not in self._names:
            raise self._unclear(f"has no column {quoted(value)}")
        return self._column(key_of(value))

    def _unclear(self, problem: str) -> UnclearLayoutError:
        reason = f"{self._name} {problem}. Its columns are {listed(self._columns)}. {_REMEDY}"
        return UnclearLayoutError(reason, self._columns)


def _length(value: object) -> int:
    """Nested values count as long, so that a table is not read from a title beside them."""
    if isinstance(value, list | dict):
        return _MAX_LABEL_CHARACTERS * bool(value) * 2
    return len(value.strip()) if isinstance(value, str) else 0
