"""Records and prompts in one model's tokens."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from barnraise.data import tokenizing
from barnraise.data.chats import DEFAULT_CHAT_TEMPLATE, ChatTemplate
from barnraise.data.packing import Tokens
from barnraise.data.pretrained import Voice
from barnraise.data.records import Turn
from barnraise.data.refusals import refuse
from barnraise.data.shards import MUTED
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.tabs import Wording

Rendered = tuple[str, Sequence[tuple[int, int]]]
"""A chat as text, and the spans of its answers."""

_END_OF_TEXT = "\x03"  # A byte, so that it is in every vocabulary that is made here.
_BLANK, _OTHER_BLANK = "Qx7 prompt zK", "Qx7 system zK"
_START, _END = itemgetter(0), itemgetter(1)


def own_voice(tokenizer: Tokenizer) -> Voice:
    """For a model that learns chats from scratch."""
    template = f"{{% set eos_token = {_END_OF_TEXT!r} %}}{DEFAULT_CHAT_TEMPLATE}"
    return Voice(template=template, stops=tokenizer.encode(_END_OF_TEXT).ids)


class Speller:
    def __init__(self, tokenizer: Tokenizer, voice: Voice, in_bytes: bool = False) -> None:
        """It takes the tokenizer over."""
        self.voice = voice.model_copy(update={"template": voice.template or DEFAULT_CHAT_TEMPLATE})
        self._tokenizer, self._in_bytes = tokenizer, in_bytes
        sample = tokenizer.encode("a")
        self.lead: int | None = sample.ids[0] if sample.special_tokens_mask[:1] == [1] else None
        """The token that the model expects before any text."""
        tokenizer.post_processor = None  # Some would trim the spaces out of tokens' offsets.
        self.separator = self.text(voice.special_tokens.get("eos_token", "\n\n"))
        """What stands between documents."""

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(self.voice.template, self.voice.special_tokens)

    def text(self, text: str) -> Tokens:
        if self._in_bytes:
            return tokenizing.encode_bytes(text)
        return tokenizing.encode(self._tokenizer, text)

    def documents(self, texts: list[str]) -> list[Tokens]:
        lead, end = [] if self.lead is None else [self.lead], self.separator
        if self._in_bytes:
            return [np.concatenate([self.text(text), end]) for text in texts]
        encodings, ending = self._tokenizer.encode_batch_fast(texts), end.tolist()
        return [np.array(lead + encoding.ids + ending, np.uint32) for encoding in encodings]

    def chats(self, chats: Sequence[Rendered]) -> list[Tokens]:
        """All but the answers is muted."""
        spelt = []
        encodings = self._tokenizer.encode_batch([text for text, _ in chats])
        for encoding, (_, answers) in zip(encodings, chats, strict=True):
            tokens, offsets, done = np.array(encoding.ids, np.uint32), encoding.offsets, 0
            for start, end in answers:
                tokens[done : bisect_right(offsets, start, key=_END)] |= MUTED
                done = bisect_left(offsets, end, key=_START)
            tokens[done:] |= MUTED
            spelt.append(tokens)
        return spelt

    def prompt(self, text: str, chat: bool, system: str = "") -> list[int]:
        if chat:
            turns = [Turn(role="system", content=system)] if system else []
            return self.chat([*turns, Turn(role="user", content=text)])
        return self._prompt([] if self.lead is None else [self.lead], text)

    def chat(self, turns: Sequence[Turn]) -> list[int]:
        """The tokens after which the model answers."""
        return self._prompt([], self.template.prompt(turns))

    def _prompt(self, lead: list[int], text: str) -> list[int]:
        if not (tokens := lead + self._tokenizer.encode(text).ids):
            refuse("A prompt must hold something that the model's tokenizer can spell.")
        return tokens

    def wording(self, chat: bool) -> Wording:
        """With which a browser spells prompts as `prompt` does, and needs no template."""
        if not chat:
            lead = [] if self.lead is None else [self.lead]
            return Wording(lead=lead, plain=["", ""], with_system=[])
        asked = Turn(role="user", content=_BLANK)
        if len(plain := self.template.prompt([asked]).split(_BLANK)) != 2:
            refuse("The chat template does not hold a prompt as it was typed.")
        with_system = []
        with suppress(RefusedError):  # Some templates take no system prompt.
            text = self.template.prompt([Turn(role="system", content=_OTHER_BLANK), asked])
            before, _, rest = text.partition(_OTHER_BLANK)
            with_system = [before, *rest.split(_BLANK)]
        return Wording(lead=[], plain=plain, with_system=with_system * (len(with_system) == 3))

    def lines_of(self, tokens: Tokens, first: int) -> NDArray[np.int64]:
        breaks = self._line_breaks[tokens]
        lines: NDArray[np.int64] = first + breaks.cumsum(dtype=np.int64) - breaks
        return lines

    @cached_property
    def _line_breaks(self) -> NDArray[np.uint8]:
        numbers = range(max(self._tokenizer.get_vocab().values()) + 1)
        texts = self._tokenizer.decode_batch([[number] for number in numbers], False)
        return np.array([min(text.count("\n"), 255) for text in texts], np.uint8)
