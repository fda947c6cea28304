"""This module defines the shapes, which are the ways in which a row becomes records.

A row's keys are as `key_of` gives them.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from barnraise.data.records import REASONING_FIELDS, Chat, Document, Turn, as_context
from barnraise.data.refusals import GuardError, RowError, quoted
from barnraise.data.tables.choices import Choices
from barnraise.data.tables.messages import (
    MAX_TURNS,
    OPTION_COLUMNS,
    finished,
    is_chat,
    options_of,
    turns_if_any,
    turns_of,
)
from barnraise.data.tables.rows import INSTANCES, Row, UnclearRowError, key_of
from barnraise.data.tables.sifting import LeftOutError
from barnraise.data.tables.values import list_of, nested_value, text_of
from barnraise.data.templates import Template
from barnraise.protocol.errors import RefusedError

TRANSCRIPT = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant):")


class Column:
    def __init__(self, name: str) -> None:
        self.key, self.label, self.subject = key_of(name), quoted(name), f"Its {quoted(name)}"

    def value(self, row: Row) -> Any:
        return row.get(self.key)

    def uses(self, column: str) -> bool:
        return key_of(column) == self.key


class Transcript(Column):
    """A transcript is a column that holds a chat in one text.

    `Human:` and `Assistant:` stand before the turns, as in Anthropic's data.
    """

    def value(self, row: Row) -> Any:
        if not isinstance(text := row.get(self.key), str) or not TRANSCRIPT.match(text):
            return text
        _, *parts = TRANSCRIPT.split(text)
        turns = [{"role": r, "content": c} for r, c in zip(parts[::2], parts[1::2], strict=True)]
        return turns if turns[-1]["content"].strip() else turns[:-1]  # A prompt ends in a cue.


class Spans(Column):
    """This column's answers are pieces of a passage, each with its start, as in SQuAD."""

    def value(self, row: Row) -> Any:
        if (texts := spans_in(value := row.get(self.key))) is None:
            return value
        if not texts:
            raise LeftOutError(f"{self.subject} is empty, so its question has no answer.")
        if any(text != texts[0] for text in texts):
            first = "[0].text" if list_of(value) else ".text[0]"
            raise UnclearRowError(
                f"several answers in {self.label}",
                "of which one or all could be meant",
                f"{{{{ {self.key}{first} }}}}",
            )
        return texts[0]


def spans_in(value: Any) -> list[Any] | None:
    """Return the texts of the spans in a cell, or None if the cell holds something else.

    Spans come as two lists side by side, or as a list of objects.
    """
    value = nested_value(value)
    if isinstance(value, dict) and "answer_start" in value:
        return texts if isinstance(texts := value.get("text"), list) else [texts]
    if isinstance(value, list) and all(isinstance(v, dict) and "answer_start" in v for v in value):
        return [span.get("text") for span in value]
    return None


class Either(Column):
    """This field reads one column, and falls back on another where the first is empty."""

    def __init__(self, first: Column, second: Column) -> None:
        self.key, self.subject = first.key, first.subject
        self.label = f"{first.label} (or else {second.label})"
        self._first, self._second = first, second

    def value(self, row: Row) -> Any:
        return self._first.value(row) or self._second.value(row)

    def uses(self, column: str) -> bool:
        return self._first.uses(column) or self._second.uses(column)


class Formula:
    """A formula is a template over a row. A column with no value in the row is empty text."""

    label = "a template"

    def __init__(self, source: str, role: str, columns: list[str]) -> None:
        self.subject = f"Its {role}"
        self._template = Template(source, f"The template for {role}", strict=True)
        self._blanks = dict.fromkeys(map(key_of, columns), "")
        self._columns, self._source = columns, source

    def uses(self, column: str) -> bool:
        named = key_of(column) in map(key_of, self._template.names)
        return named or ("row" in self._template.names and column in self._source)

    def value(self, row: Row) -> str:
        row = self._blanks | {key: "" if value is None else value for key, value in row.items()}
        names = self._template.names
        values = {name: row[key_of(name)] for name in names if key_of(name) in row}
        if "row" in names and "row" not in values:
            values["row"] = row | {name: row[key_of(name)] for name in self._columns}
        try:
            return self._template.render(values)
        except GuardError:
            raise
        except RefusedError as error:
            raise RowError(error.reason) from None


Field = Column | Formula


def _text(source: Field, row: Row) -> str:
    return text_of(source.value(row), source.subject)


def _required(source: Field, row: Row) -> str:
    if text := _text(source, row):
        return text
    raise RowError(f"{source.subject} is empty or missing.")


def _chat(part: str, line: int, row: Row, turns: list[Turn], shape: "Chats | Pairs") -> Chat:
    turns = finished(turns)
    if shape.reasoning and (text := _text(shape.reasoning, row)):
        last = turns[-1]
        if last.keys().isdisjoint(REASONING_FIELDS) and not _has_reasoned(last["content"], text):
            last["reasoning_content"] = text
    for source in shape.systems:
        if isinstance(source, Column) and source.key not in row:
            continue
        if text := _text(source, row):
            own = turns.pop(0)["content"] if turns[0]["role"] == "system" else ""
            both = own if text in own else "\n\n".join(filter(None, (text, own)))
            turns.insert(0, {"role": "system", "content": both})
    return Chat(part, line, turns, options_of({k: row[k] for k in shape.options if k in row}))


def _is_whole_chat(answers: list[Turn], prompt: list[Turn]) -> bool:
    """Return whether the given answer repeats the prompt, so that only its end is new."""
    questions = [turn["content"] for turn in answers if turn["role"] == "user"]
    if answers[0]["role"] not in ("system", "user") or not questions:
        return False
    return not prompt or any(prompt[-1]["content"] in question for question in questions)


def _has_reasoned(answer: str, reasoning: str) -> bool:
    return answer.startswith(("<think>", reasoning))


@dataclass(frozen=True)
class Texts:
    text: Field

    def records(self, part: str, line: int, row: Row) -> list[Document]:
        return [Document(part, line, _required(self.text, row))]


@dataclass(frozen=True)
class Chats:
    messages: Field
    systems: list[Field]
    reasoning: Column | None = None
    options: tuple[str, ...] = ()
    """The chat's template is given the columns with these keys, such as its tools."""

    def records(self, part: str, line: int, row: Row) -> list[Chat]:
        turns = turns_of(self.messages.value(row), self.messages.subject)
        return [_chat(part, line, row, turns, self)]


@dataclass(frozen=True)
class Pairs:
    prompt: Field
    answer: Field
    systems: list[Field]
    contexts: list[Column] = field(default_factory=list)
    """These columns follow the prompt, each after a blank line, as Alpaca's `input` does."""
    history: Column | None = None
    choices: Choices | None = None
    reasoning: Column | None = None
    options: tuple[str, ...] = ()

    def records(self, part: str, line: int, row: Row) -> list[Chat]:
        asked, answered = self.prompt.value(row), self.answer.value(row)
        texts = [_text(context, row) for context in self.contexts if context.key in row]
        if turns := as_context(turns_if_any(asked, self.prompt.subject)):
            new = [text for text in texts if not any(text in turn["content"] for turn in turns)]
            turns[-1]["content"] = "\n\n".join([turns[-1]["content"], *new])
        elif prompt := "\n\n".join(filter(None, [text_of(asked, self.prompt.subject), *texts])):
            turns = [*self._earlier(row), {"role": "user", "content": prompt}]
        answers = turns_if_any(answered, self.answer.subject)
        if answers and _is_whole_chat(answers, turns):
            system = [t for t in turns[:1] if t["role"] == "system" != answers[0]["role"]]
            turns, answers = system + as_context(answers[:-1]), answers[-1:]
        if not turns:
            raise RowError(f"{self.prompt.subject} is empty or missing.")
        if self.choices:
            options = self.choices.text(row, answered if isinstance(self.answer, Column) else None)
            if options not in turns[-1]["content"]:
                turns[-1]["content"] += f"\n\n{options}"
        if answers:
            turns += answers
        elif answer := text_of(answered, self.answer.subject):
            turns.append({"role": "assistant", "content": answer})
        else:
            raise RowError(f"{self.answer.subject} is empty or missing.")
        return [_chat(part, line, row, turns, self)]

    def _earlier(self, row: Row) -> list[Turn]:
        if not self.history or self.history.key not in row:
            return []
        if not (pairs := list_of(self.history.value(row))):
            return []
        if is_chat(pairs):
            return turns_of(pairs, self.history.subject)
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise RowError(f"{self.history.subject} is not a list of prompts with their answers.")
        messages = [
            {"role": role, "content": content}
            for pair in pairs
            for role, content in zip(("user", "assistant"), pair, strict=True)
        ]
        return turns_of(messages, self.history.subject)


@dataclass(frozen=True)
class Instances:
    """In this shape, a row is one instruction with several examples, each of which is a record."""

    pairs: Pairs

    def records(self, part: str, line: int, row: Row) -> list[Chat]:
        instances = list_of(row.get(INSTANCES)) or []
        if not instances or not all(isinstance(instance, dict) for instance in instances):
            raise RowError("Its 'instances' is not a list of inputs with their outputs.")
        if len(instances) > MAX_TURNS:
            raise RowError(f"It has over {MAX_TURNS:,} instances.")
        rows = (row | keyed(instance) for instance in instances)
        return [chat for each in rows for chat in self.pairs.records(part, line, each)]


@dataclass(frozen=True)
class Requests:
    """Each prompt is an object with messages and tools, as in OpenAI's preference format."""

    pairs: Pairs
    key: str
    fields: ClassVar = ("messages", "system", *OPTION_COLUMNS)
    """Only these fields of the prompt's object are used."""

    def records(self, part: str, line: int, row: Row) -> list[Chat]:
        if is_request(request := nested_value(row.get(self.key))):
            own = {key: request[key] for key in self.fields if request.get(key)}
            row = row | {self.key: own.pop("messages")} | own
        return self.pairs.records(part, line, row)


def is_request(value: Any) -> bool:
    return isinstance(value := nested_value(value), dict) and is_chat(value.get("messages"))


Shape = Texts | Chats | Pairs | Instances | Requests


def keyed(row: Mapping[Any, Any]) -> Row:
    return {key_of(str(name)): value for name, value in row.items()}
