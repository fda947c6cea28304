"""A chat as a model is to see it, and the parts of it that the model is to learn."""

import re
from collections.abc import Sequence
from itertools import takewhile

from barnraise.data.records import Turn
from barnraise.data.refusals import GuardError, refuse
from barnraise.data.templates import Template
from barnraise.protocol.errors import RefusedError

DEFAULT_CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] }}{{ '\\n' }}"
    "{% if message['role'] == 'assistant' %}{{ eos_token or '\\n' }}{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)

_NAME = "The chat template"
_QUESTION, _ANSWER = "\ue000question\ue001", "\ue002answer\ue003"
_EXCHANGE: list[Turn] = [
    {"role": "user", "content": _QUESTION},
    {"role": "assistant", "content": _ANSWER},
]


class ChatTemplate:
    """Learns once, from made-up chats, what comes before and after an answer.

    So a real chat is rendered only once, and its answers are found even where the template trims
    them or rewrites their reasoning.
    """

    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self._template = Template(source, _NAME)
        self._values = {**special_tokens, "tools": None, "documents": None}
        try:
            single, double = self._text(_EXCHANGE), self._text_or_none(_EXCHANGE * 2)
            prompt = self.prompt(_EXCHANGE[:1])
        except RefusedError as error:
            raise GuardError(error.reason) from None
        before, found, after = single.rpartition(_ANSWER)
        if not found or _QUESTION not in before:
            raise GuardError(f"{_NAME} leaves out the prompt or the answer. Use another.")
        between = before.rpartition(_QUESTION)[2]
        self._header = _shared_start(between, prompt.rpartition(_QUESTION)[2])
        if prompt == self._text(_EXCHANGE[:1]):  # It ignores add_generation_prompt.
            self._header = between.rstrip(" ")
        # What the model writes before the answer itself, such as a space or empty reasoning.
        self._lead = between[len(self._header) :]
        eos = special_tokens.get("eos_token", "")
        self._last_marker = _marker(after, eos) or after
        following = (double or single).partition(_ANSWER)[2].partition(_QUESTION)[0]
        self._marker = _marker(following, eos) or _shared_start(following, after)

    def prompt(self, turns: Sequence[Turn]) -> str:
        """The text after which the model answers."""
        return self._text(turns, add_generation_prompt=True)

    def render(self, turns: Sequence[Turn]) -> tuple[str, list[tuple[int, int]]]:
        """The text, and the span of each answer with the marker that ends its turn."""
        text = self._text(turns)
        answers = [index for index, turn in enumerate(turns) if turn["role"] == "assistant"]
        starts = self._after_headers(text)
        if len(starts) != len(answers) or any(turns[i - 1]["role"] != "user" for i in answers):
            starts = [self._start_by_trial(text, turns, index) for index in answers]
        spans = []
        for index, start, limit in zip(answers, starts, [*starts[1:], len(text)], strict=False):
            marker = self._last_marker if index == len(turns) - 1 else self._marker
            spans.append((start, _end(text, start, limit, turns[index]["content"], marker)))
        return text, spans

    def _after_headers(self, text: str) -> list[int]:
        starts, position = [], 0
        while self._header and (found := text.find(self._header, position)) >= 0:
            position = found + len(self._header)
            starts.append(position)
        return starts

    def _start_by_trial(self, text: str, turns: Sequence[Turn], index: int) -> int:
        """For chats with tools' turns, or that quote the header: see where another answer goes."""
        trial = self._text([*turns[:index], _EXCHANGE[1], *turns[index + 1 :]])
        before, found, _ = trial.partition(_ANSWER)
        before = before.removesuffix(self._lead)
        if not found or not text.startswith(before):
            refuse(f"{_NAME} leaves out or moves message {index + 1}, so it cannot be learnt.")
        return len(before)

    def _text(self, turns: Sequence[Turn], add_generation_prompt: bool = False) -> str:
        values = {"messages": turns, "add_generation_prompt": add_generation_prompt}
        return self._template.render(self._values | values)

    def _text_or_none(self, turns: Sequence[Turn]) -> str | None:
        try:
            return self._text(turns)
        except GuardError:
            raise
        except RefusedError:
            return None


def _shared_start(one: str, other: str) -> str:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return one[: len(list(pairs))]


def _marker(after: str, eos: str) -> str:
    """The special token that comes first in what follows an answer, with any space before it."""
    found = re.match(rf"\s*(?:{re.escape(eos) or '(?!)'}|<[^<>\s]+>|\[[^\[\]\s]+\])", after)
    return found[0] if found else ""


def _end(text: str, start: int, limit: int, answer: str, marker: str) -> int:
    """The marker is looked for after the answer, which may well hold the same characters."""
    answer, position = answer.strip(), start
    found = text.find(answer, start, limit)
    if found >= 0 and not (marker.strip() and marker in text[start:found]):
        position = found + len(answer)
    if (found := text.find(marker, position, limit)) >= 0 and (marker or position > start):
        return found + len(marker)
    return position if position > start else limit
