"""This module writes a chat as a model is to see it, and marks the parts that it is to learn.

Each answer is learnt after exactly the text that the model is given when it is asked for that
answer. Most chats are then one text. A chat becomes several texts if its template writes earlier
turns differently once more turns follow. Templates that move the system prompt or drop old
reasoning do so.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product, takewhile
from typing import Any, NamedTuple

from barnraise.data.records import REASONING_FIELDS, Chat, Turn, is_learnt, speakers_in, strings_in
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

Options = Mapping[str, Any]
Span = tuple[int, int]

_NO_OPTIONS: Options = {}
_NAME = "The chat template"
_QUESTION, _ANSWER, _THOUGHT = (f"\ue000{word}\ue001" for word in ("question", "answer", "thought"))
_ASKED: Turn = {"role": "user", "content": _QUESTION}
_ANSWERED: Turn = {"role": "assistant", "content": _ANSWER}
_BLANKS = re.compile("\ue000(\\d+)\ue001")
_WORD = re.compile(r"\w+")
_CALL_ID = re.compile("[A-Za-z0-9]{9}")
_OPEN_TAG = re.compile(r"<(\w+)>(\s*)\Z")
_HALF_A_TAG = re.compile(r"<[^<>\s]*\Z")
_TAGGED_REASONING = re.compile(r"<think>(.*?)</think>(.*)", re.DOTALL)
_MAX_TRACED_CHARACTERS = 500_000_000
_OUTLINES_KEPT = 256


class Rendered(NamedTuple):
    text: str
    answers: list[Span]
    """Each span covers an answer that is learnt, with the marker that ends its turn."""


class _CallForm(NamedTuple):
    """A call form says how a template wants to be given the calls of tools."""

    numbered: bool = False
    """This flag says that calls and their results need ids of nine characters, as Mistral's do."""
    arguments_as_text: bool = False
    no_content: str | None = ""


@dataclass(frozen=True)
class _Outline:
    """An outline is what a template writes around the contents of a plain chat with given roles."""

    opening: str
    closings: list[str]
    margins: list[Span | None]
    """An answer's margins count the characters that are learnt before and after its content."""


class ChatTemplate:
    """A chat template writes chats as text, and finds the answers in that text.

    This class learns the template's habits from made-up chats, and checks each real chat's text.
    """

    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self._template = Template(source, _NAME)
        self._values = {**special_tokens, "tools": None, "documents": None}
        try:
            single, prompt = self._text([_ASKED, _ANSWERED]), self.prompt([_ASKED])
        except RefusedError as error:
            raise GuardError(error.reason) from None
        before, found, after = single.rpartition(_ANSWER)
        if not found or _QUESTION not in before or _QUESTION not in prompt:
            raise GuardError(f"{_NAME} leaves out the prompt or the answer. Use another.")
        between, asking = before.rpartition(_QUESTION)[2], prompt.rpartition(_QUESTION)[2]
        header = len(_HALF_A_TAG.sub("", shared_start(between, asking)))
        # What the model writes before the answer itself, such as a space or empty reasoning.
        self._lead = between[header:]
        # What only a prompt ends with, such as the tag that opens reasoning.
        self._opener = asking[header:]
        eos = special_tokens.get("eos_token", "")
        # Some end an answer with nothing but the header of the next question.
        following = self._text_or_empty([_ASKED, _ANSWERED, _ASKED]).partition(_ANSWER)[2]
        self._unwritten_end = "" if after else _marker(following, eos)
        self.end_marker = _marker(after, eos) or after or self._unwritten_end
        """This marker ends an answer's turn."""
        self._tail = after[len(self.end_marker) :]
        self._beginnings = tuple(filter(None, [special_tokens.get("bos_token")]))
        self._endings = tuple(filter(None, [eos, self.end_marker.strip()]))
        self._outline = lru_cache(_OUTLINES_KEPT)(self._find_outline)

    def prompt(self, turns: Sequence[Turn], options: Options = _NO_OPTIONS) -> str:
        """Return the text after which the model answers."""
        return self._text(turns, options, add_generation_prompt=True)

    def render(self, chat: Chat) -> list[Rendered]:
        """Return the chat as one or more texts, each with the spans of its answers.

        A chat is refused if the template rejects it, or would lose a part of it.
        """
        if chat.is_plain and (rendered := self._from_outline(chat.turns)):
            return [rendered]
        return self._trace(self.adapted(chat.turns), chat.options)

    def adapted(self, turns: Sequence[Turn]) -> list[Turn]:
        """Return the turns with their reasoning and calls where this template looks for them.

        Start and end markers are taken off each content, so that the template does not double them.
        """
        adapted = []
        for turn in map(dict, turns):
            for beginning, ending in product(self._beginnings or [""], self._endings or [""]):
                turn["content"] = turn["content"].removeprefix(beginning).removesuffix(ending)
            thoughts = [turn.pop(name) for name in REASONING_FIELDS if name in turn]
            field = self.reasoning_field if turn["role"] == "assistant" else None
            if field and (tagged := _TAGGED_REASONING.match(turn["content"])):
                thoughts.append(tagged[1].strip())
                turn["content"] = tagged[2].lstrip("\n")
            reasoning = "\n".join(filter(None, dict.fromkeys(thoughts)))
            if field and reasoning:
                turn[field] = reasoning
            elif reasoning not in turn["content"]:
                turn["content"] = f"<think>\n{reasoning}\n</think>\n\n{turn['content']}"
            adapted.append(turn)
        calls = any("tool_calls" in turn for turn in turns)
        return _in_form(adapted, self._call_form) if calls else adapted

    @cached_property
    def reasoning_field(self) -> str | None:
        """Return the field of a message from which the template takes reasoning, if any."""
        for name in REASONING_FIELDS:
            if _THOUGHT in self._text_or_empty([_ASKED, _ANSWERED | {name: _THOUGHT}]):
                return name
        return None

    def _from_outline(self, turns: Sequence[Turn]) -> Rendered | None:
        """Render a plain chat from the outline for its roles, or return None if that fails.

        One render is enough for a chat whose contents the template leaves as they are.
        """
        if not (outline := self._outline(tuple([turn["role"] for turn in turns]))):
            return None
        text, answers, openings = outline.opening, [], (*self._beginnings, "<think>")
        for turn, closing, margins in zip(turns, outline.closings, outline.margins, strict=True):
            content = turn["content"]
            if content.startswith(openings) or content.endswith(self._endings):
                return None
            if margins:
                answers.append((len(text) - margins[0], len(text) + len(content) + margins[1]))
            text += content + closing
        return Rendered(text, answers) if text == self._text(turns) else None

    def _find_outline(self, roles: tuple[str, ...]) -> _Outline | None:
        turns = [{"role": role, "content": f"\ue000{n}\ue001"} for n, role in enumerate(roles)]
        (text, answers), *others = self._trace(turns, {})
        blanks, spans = list(_BLANKS.finditer(text)), iter(answers)
        if others or [int(blank[1]) for blank in blanks] != list(range(len(turns))):
            return None
        margins: list[Span | None] = []
        for turn, blank in zip(turns, blanks, strict=True):
            span = next(spans) if is_learnt(turn) else None
            margins.append(span and (blank.start() - span[0], span[1] - blank.end()))
        opening, *closings = _BLANKS.split(text)[::2]
        return _Outline(opening, closings, margins)

    def _trace(self, turns: Sequence[Turn], options: Options) -> list[Rendered]:
        """Render a chat answer by answer, from the last back to the first.

        An earlier answer joins a later one's text if that text starts with its prompt and itself.
        """
        found: list[Rendered] = []
        traced = 0
        for index in reversed([n for n, turn in enumerate(turns) if is_learnt(turn)]):
            prompt = self.prompt(turns[:index], options)
            answer = self._answer(turns[: index + 1], options, prompt)
            if (traced := traced + len(prompt)) > _MAX_TRACED_CHARACTERS:
                refuse("It has too many answers for its length. Cut it into shorter chats.")
            later = found[-1].text if found else ""
            forms = (answer, answer.removeprefix(self._lead))
            if held := next((form for form in forms if later.startswith(prompt + form)), ""):
                found[-1].answers.insert(0, (len(prompt), len(prompt + held)))
            else:
                _require_context(prompt, turns[:index], options)
                span = (len(prompt), len(prompt + answer))
                found.append(Rendered(prompt + answer + self._tail, [span]))
        return found[::-1]

    def _answer(self, turns: Sequence[Turn], options: Options, prompt: str) -> str:
        """Return what the model is to write after `prompt`, for the last of the turns."""
        *earlier, turn = turns
        answer, opened = self._last_turn(turns, options, prompt)
        if not _holds_whole(answer, turn["content"] or ""):  # It cuts the reasoning out, say.
            blank = [*earlier, turn | {"content": _ANSWER}]
            answer, opened = self._last_turn(blank, options, prompt)
            answer = answer.replace(_ANSWER, turn["content"])
        if not (all(_holds(answer, text) for text in _texts_of(turn)) and _has_calls(answer, turn)):
            refuse(f"{_NAME} leaves out a part of message {len(turns)}.")
        return (answer if opened else self._after_opener(answer)) + self._unwritten_end

    def _last_turn(self, turns: Sequence[Turn], options: Options, prompt: str) -> tuple[str, bool]:
        """Return the last turn's text, and whether the template wrote it after the whole prompt."""
        whole, before = self._text(turns, options), prompt
        if not (opened := whole.startswith(prompt)):
            trial = self._text([*turns[:-1], _ANSWERED], options)
            before = trial.partition(_ANSWER)[0].removesuffix(self._lead)
        if not whole.startswith(before):
            refuse(
                f"{_NAME} writes message {len(turns)} in a way that cannot follow its prompt. If "
                "its prompts turn reasoning off, turn it on in the row's chat_template_kwargs."
            )
        return whole[len(before) :].removesuffix(self._tail), opened

    def _after_opener(self, answer: str) -> str:
        """Fit an answer to a prompt that ends by opening the reasoning.

        Such a prompt is followed by the reasoning, or by the closing tag if the answer has none.
        """
        if not (tag := _OPEN_TAG.search(self._opener)):
            return answer
        if f"</{tag[1]}>" not in answer:
            return f"{tag[2]}</{tag[1]}>{2 * tag[2]}{answer}"
        return answer.lstrip().removeprefix(f"<{tag[1]}>").removeprefix(tag[2])

    @cached_property
    def _call_form(self) -> _CallForm:
        call = {"type": "function", "function": {"name": _THOUGHT, "arguments": {"a": "b"}}}
        calling = {"role": "assistant", "content": "", "tool_calls": [call]}
        turns = [_ASKED, calling, {"role": "tool", "content": _ANSWER}]
        for form in map(_CallForm._make, product((False, True), (False, True), ("", None))):
            if _THOUGHT in self._text_or_empty(_in_form(turns, form)):
                return form
        return _CallForm()

    def _text(
        self,
        turns: Sequence[Turn],
        options: Options = _NO_OPTIONS,
        add_generation_prompt: bool = False,
    ) -> str:
        values = {"messages": turns, "add_generation_prompt": add_generation_prompt}
        return self._template.render({**self._values, **options, **values})

    def _text_or_empty(self, turns: Sequence[Turn]) -> str:
        try:
            return self._text(turns)
        except GuardError:
            raise
        except RefusedError:
            return ""


def _in_form(turns: Sequence[Turn], form: _CallForm) -> list[Turn]:
    formed, waiting, count = [], list[tuple[str | None, str]](), 0
    for turn in map(dict, turns):
        if "tool_calls" in turn:
            turn["content"] = turn["content"] or form.no_content
            turn["tool_calls"], waiting = [dict(call) for call in turn["tool_calls"]], []
        for call in turn.get("tool_calls", ()):
            if form.arguments_as_text:
                arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
                call["function"] = call["function"] | {"arguments": arguments}
            if form.numbered:
                own, count = call.get("id"), count + 1
                call["id"] = own if _CALL_ID.fullmatch(own or "") else f"call{count:05}"
                waiting.append((own, call["id"]))
        if turn["role"] == "tool" and waiting:
            named = [n for n, (own, _) in enumerate(waiting) if own == turn.get("tool_call_id")]
            turn["tool_call_id"] = waiting.pop(named[0] if named else 0)[1]
        formed.append(turn)
    return formed


def _require_context(prompt: str, turns: Sequence[Turn], options: Options) -> None:
    """Refuse a chat whose prompt leaves out a message, a speaker's name, a tool or a document.

    Templates may shorten earlier answers, as they do when the model is asked, but nothing else.
    """
    for number, turn in enumerate(turns, 1):
        if turn["role"] != "assistant" and not _holds(prompt, turn["content"]):
            refuse(f"{_NAME} leaves out message {number}, of the role {turn['role']}.")
    if not all(name in prompt for name in speakers_in(turns)):
        refuse(f"{_NAME} leaves out its speakers' names.")
    names = [tool.get("function", {}).get("name") for tool in options.get("tools") or ()]
    if not all(name in prompt for name in strings_in(names)):
        refuse(f"{_NAME} leaves out its tools.")
    for document in options.get("documents") or ():
        if not _holds(prompt, max(strings_in(document), key=len, default="")):
            refuse(f"{_NAME} leaves out its documents.")


def _texts_of(turn: Turn) -> Iterator[str]:
    yield from strings_in([turn.get(name) for name in ("content", *REASONING_FIELDS)])
    yield from strings_in([call["function"] for call in turn.get("tool_calls", ())])


def _has_calls(answer: str, turn: Turn) -> bool:
    """Return whether the answer names each tool that is called repeatedly once for every call.

    Some templates write only the first call, and the next may differ from it only in numbers.
    """
    names = Counter(call["function"]["name"] for call in turn.get("tool_calls", ()))
    return all(answer.count(name) >= count for name, count in names.items() if count > 1)


def _holds(rendered: str, text: str) -> bool:
    """Return whether the rendered text holds `text`.

    Templates may quote a text, or move a word of it, so it is enough that each word is there.
    """
    return text in rendered or all(word in rendered for word in set(_WORD.findall(text)))


def _holds_whole(rendered: str, text: str) -> bool:
    return text in rendered or "".join(text.split()) in "".join(rendered.split())


def shared_start(one: str, other: str) -> str:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return one[: len(list(pairs))]


def _marker(after: str, eos: str) -> str:
    """Return the special token that directly follows an answer, with any space before it."""
    found = re.match(rf"\s*(?:{re.escape(eos) or '(?!)'}|<[^<>\s]+>|\[[^\[\]\s]+\])", after)
    return found[0] if found else ""
