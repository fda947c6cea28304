"""This module chooses a table's shape: as its owner says, or else from its names and first rows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from barnraise.data.refusals import listed, quoted
from barnraise.data.tables import rows
from barnraise.data.tables.choices import Choices
from barnraise.data.tables.columns import Head
from barnraise.data.tables.messages import OPTION_COLUMNS, is_chat, is_message, role_of
from barnraise.data.tables.rows import is_template, key_of
from barnraise.data.tables.shapes import (
    TRANSCRIPT,
    Chats,
    Column,
    Either,
    Field,
    Formula,
    Instances,
    Pairs,
    Requests,
    Shape,
    Spans,
    Texts,
    Transcript,
    is_request,
    spans_in,
)
from barnraise.data.tables.sifting import is_flag
from barnraise.data.tables.values import list_of
from barnraise.protocol.sources import Layout

# Beside one long column, others this short are taken for titles, labels or numbers.
_MAX_LABEL_CHARACTERS = 30
_MIN_TEXT_CHARACTERS = 10
_LONG_RATIO = 5
_HEADING = re.compile(r"(?:\S{1,40} ){0,3}\S{0,40}[^\s.!?]")
_ANSWER = r"(?:response|answer|completion|output|reply|text|messages|conversations?)"


@dataclass(frozen=True)
class Recognised:
    shape: Shape
    sentence: str
    used: set[str]
    """The columns with these keys make up a record."""
    better: str | None
    """The column with this key holds the better of two answers, if the table has such a pair."""
    of_the_pair: set[str]
    """The columns with these keys hold either of the two answers, or say something about one."""


class Recogniser:
    def __init__(self, head: Head) -> None:
        self._head, self._names, self._sample = head, head.names, head.rows
        self._better, self._of_the_pair = self._preference()
        self._options = tuple(
            key
            for key in OPTION_COLUMNS
            if key in head.names and not _is_plain_text(head.values(key))
        )

    def recognised(self, layout: Layout) -> Recognised:
        shape, sentence = self._shape(layout)
        better = self._better.key if self._better else None
        return Recognised(shape, sentence, self._used(shape), better, self._of_the_pair)

    def _used(self, shape: Shape) -> set[str]:
        if isinstance(shape, Texts):
            return {key for key, column in self._names.items() if shape.text.uses(column)}
        keys = {*self._options}
        if isinstance(shape, Instances):
            shape, keys = shape.pairs, keys | {rows.INSTANCES}
        elif isinstance(shape, Requests):
            shape = shape.pairs
        fields = [*shape.systems, shape.reasoning]
        if isinstance(shape, Chats):
            fields.append(shape.messages)
        else:
            fields += [shape.prompt, shape.answer, shape.history, *shape.contexts]
            keys.update(shape.choices.columns if shape.choices else ())
        named = self._names.items()
        return keys | {key for key, column in named if any(f and f.uses(column) for f in fields)}

    def _shape(self, layout: Layout) -> tuple[Shape, str]:
        systems: list[Field] = list(self._present(rows.SYSTEMS))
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

    def _preference(self) -> tuple[Column | None, set[str]]:
        """Return the better of two answers' columns, and the keys of all columns about either."""
        for words in rows.PREFERENCES:
            better, worse = (
                [
                    key
                    for key in self._names
                    if re.fullmatch(rf"(?:{_ANSWER}_?)?{word}(?:_?{_ANSWER})?", key)
                    and any(map(_is_said, self._head.values(key)))
                ]
                for word in words
            )
            if better and worse:
                about = {key for key in self._names if not set(words).isdisjoint(key.split("_"))}
                return self._one_of(better), about | {*better, *worse}
        # Beside a usual answer, a rejected one is simply not learnt.
        return None, {"rejected"} if any(map(_is_said, self._head.values("rejected"))) else set()

    def _usual_chats(self, systems: list[Field]) -> tuple[Shape, str] | None:
        chats = [k for k in self._names if any(is_chat(row.get(k)) for row in self._sample)]
        chats = [key for key in chats if key not in self._of_the_pair]
        if named := self._one_of(key for key in rows.CHATS if key in chats):
            return self._chats(named, systems)
        prompt = self._one_of(rows.PROMPTS) or self._one_of(rows.RARE_PROMPTS, first=True)
        answer = self._answer()
        if prompt and not answer:
            rare = [key for key in rows.RARE_ANSWERS if key != "a" or prompt.key == "q"]
            if (answer := self._one_of(rare, first=True)) and "text" in self._names:
                raise self._head.unclear("could be read as texts or as prompts with answers")
        if prompt:
            contexts = [self._column(key) for key in rows.CONTEXTS if key != prompt.key]
            if answer:
                contexts = [column for column in contexts if column.key in self._names]
                history = self._column("history") if "history" in self._names else None
                return self._pairs(Pairs(prompt, answer, systems, contexts, history))
            if rows.INSTANCES in self._names:
                each = Pairs(prompt, Column("output"), systems, contexts, options=self._options)
                shape = Instances(each)
                return shape, f"Each of the 'instances' is a chat that starts with {prompt.label}."
        if named := self._one_of(chats) or self._one_of(["messages", "conversations"]):
            return self._chats(named, systems)
        if self._better and (is_chat(first := self._first(self._better)) or _is_transcript(first)):
            return self._pairs(Pairs(Column("prompt"), self._better, systems))
        if self._better:
            raise self._head.unclear(
                f"has answers in {self._better.label}, but no usual name for prompts"
            )
        return None

    def _answer(self) -> Column | None:
        if not self._better:
            return self._one_of(rows.ANSWERS)
        usual = self._one_of(rows.ANSWERS, first=True)
        return Either(self._better, usual) if usual else self._better

    def _first(self, column: Column) -> object:
        return next(iter(self._head.values(column.key)), None)

    def _usual_texts(self, layout: Layout) -> tuple[Shape, str]:
        if len(self._names) > 1 and (answer := self._one_of(rows.ANSWERS)):
            raise self._head.unclear(
                f"has answers in {answer.label}, but no usual name for prompts"
            )
        if {"role", "content"} <= self._names.keys():
            raise self._head.unclear("has a row for each message, so gather each chat into one row")
        if layout.system:
            raise self._head.unclear("has no chats to give a system prompt to")
        if text := self._one_of(rows.TEXTS[:1]) or self._one_of(rows.TEXTS):
            return self._texts(text)
        lengths = {key: fmean(_length(row.get(key)) for row in self._sample) for key in self._names}
        longest = max(lengths, key=lambda key: lengths[key], default="")
        length, rest = lengths.pop(longest, 0), max(lengths.values(), default=0)
        least = max(_LONG_RATIO * rest, _MAX_LABEL_CHARACTERS if lengths else _MIN_TEXT_CHARACTERS)
        if length < least or rest > _MAX_LABEL_CHARACTERS:
            raise self._head.unclear("has none of the usual shapes")
        if not _HEADING.fullmatch(self._names[longest]):
            raise self._head.unclear("seems to have no header, so add a row that names the columns")
        text = self._column(longest)
        return Texts(text), f"Each row is a text, from {text.label}, the only long column."

    def _texts(self, text: Field) -> tuple[Shape, str]:
        return Texts(text), f"Each row is a text, from {text.label}."

    def _chats(self, messages: Field, systems: list[Field]) -> tuple[Shape, str]:
        if isinstance(messages, Column):
            ends = [(list_of(chat) or [None])[-1] for chat in self._head.values(messages.key)]
            if any(map(_is_question, ends)) and (answer := self._answer()):
                return self._pairs(Pairs(messages, answer, systems))
        chats = Chats(messages, systems, self._one_of(rows.REASONINGS), self._options)
        return chats, f"Each row is a chat, from {messages.label}.{self._besides(chats)}"

    def _pairs(self, pairs: Pairs) -> tuple[Shape, str]:
        """Complete a shape of prompts and answers, and return it with a sentence that describes it.

        A prompt from a column gets its options, and an answer from a column gets its reasoning.
        What a template makes is left as it is.
        """
        fields, pairs = (pairs.prompt, pairs.answer), replace(pairs, options=self._options)
        free = [k for k, column in self._names.items() if not any(f.uses(column) for f in fields)]
        if isinstance(pairs.prompt, Column):
            pairs = replace(pairs, choices=Choices.among(free))
        if isinstance(pairs.answer, Column):
            pairs = replace(pairs, reasoning=self._one_of(k for k in rows.REASONINGS if k in free))
        asked = [pairs.prompt.label, *(column.label for column in pairs.contexts)]
        if pairs.choices:
            asked.append(
                f"the options in {listed(map(self._names.__getitem__, pairs.choices.columns))}"
            )
        sentence = (
            f"Each row is a chat: the prompt is {' then '.join(asked)}, "
            f"the answer {pairs.answer.label}."
        )
        if isinstance(pairs.prompt, Column) and pairs.prompt.key not in self._names:
            sentence = f"Each row is a chat, from {pairs.answer.label}. Its last answer is learnt."
        return self._unwrapping(pairs), sentence + self._besides(pairs)

    def _unwrapping(self, pairs: Pairs) -> Pairs | Requests:
        """Adapt the shape to take the text from within a prompt or answer that is an object."""
        prompt, answer = pairs.prompt, pairs.answer
        if type(answer) is Column and any(map(spans_in, self._head.values(answer.key))):
            pairs = replace(pairs, answer=Spans(self._names[answer.key]))
        if not isinstance(prompt, Column) or not is_request(self._first(prompt)):
            return pairs
        options = (*self._options, *(key for key in OPTION_COLUMNS if key not in self._names))
        systems = [*pairs.systems, Column("system")]
        return Requests(replace(pairs, systems=systems, options=options), prompt.key)

    def _besides(self, shape: Chats | Pairs) -> str:
        system = f" The system prompt is {shape.systems[0].label}." if shape.systems else ""
        return system + (f" The reasoning is {shape.reasoning.label}." if shape.reasoning else "")

    def _present(self, keys: Iterable[str]) -> list[Column]:
        return [self._column(key) for key in keys if key in self._names]

    def _one_of(self, keys: Iterable[str], first: bool = False) -> Column | None:
        found = [key for key in keys if key in self._names]
        found = [key for key in found if any(row.get(key) for row in self._sample)] or found
        found = found[:1] if first else found
        found += [twin for key in found if (twin := f"{key}_(2)") in self._names]
        if len(found) > 1:
            raise self._head.unclear(
                f"could be read from any of {listed(map(self._names.__getitem__, found))}"
            )
        return self._column(found[0]) if found else None

    def _column(self, key: str) -> Column:
        """Return the column with a key.

        In a table of preferences, a prompt or an answer may be a whole chat in one text.
        """
        is_pair = "rejected" in self._names and key in ("prompt", "chosen")
        is_whole = is_pair and any(_is_transcript(row.get(key)) for row in self._sample)
        return (Transcript if is_whole else Column)(self._names.get(key, key))

    def _field(self, value: str, role: str) -> Field:
        if is_template(value):
            return Formula(value, role, self._head.columns)
        if key_of(value) not in self._names:
            raise self._head.unclear(f"has no column {quoted(value)}")
        return self._column(key_of(value))


def _is_plain_text(values: Sequence[Any]) -> bool:
    """Return whether the values are texts or lists of texts, and none looks like an object."""
    items = [item for value in values for item in list_of(value) or [value]]
    return bool(items) and all(
        isinstance(item, str) and not item.lstrip().startswith(("{", "[{")) for item in items
    )


def _is_said(value: object) -> bool:
    return not is_flag(value)


def _is_transcript(value: object) -> bool:
    return isinstance(value, str) and bool(TRANSCRIPT.match(value)) and "\n\nAssistant:" in value


def _is_question(message: object) -> bool:
    return is_message(message) and role_of(message) == "user"


def _length(value: object) -> int:
    """Return a cell's length, for finding a table's one long column.

    Nested values count as long, so that a table is not read from a title beside them.
    """
    if isinstance(value, list | dict):
        return _MAX_LABEL_CHARACTERS * bool(value) * 2
    return len(value.strip()) if isinstance(value, str) else 0
