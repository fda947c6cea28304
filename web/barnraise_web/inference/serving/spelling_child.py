"""This module turns a caller's prompt into tokens, in a child process that imports no Django."""

from pathlib import Path
from typing import Literal

from barnraise.data.pretrained import Voice
from barnraise.data.records import Turn
from barnraise.data.spelling import Speller
from barnraise.data.tokenizing import load_tokenizer
from barnraise.protocol.messages import Message


class Said(Message):
    role: Literal["system", "user", "assistant"]
    content: str


class Request(Message):
    tokenizer: Path
    voice: Voice
    asked: str | list[Said]


class Spelt(Message):
    tokens: list[int]


def spell(request: Request) -> Spelt:
    speller = Speller(load_tokenizer(request.tokenizer), request.voice)
    if isinstance(asked := request.asked, str):
        return Spelt(tokens=speller.prompt(asked, chat=False))
    return Spelt(tokens=speller.chat([Turn(role=s.role, content=s.content) for s in asked]))
