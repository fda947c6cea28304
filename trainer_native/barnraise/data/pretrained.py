"""What preparing data must know of a pretrained model."""

from pathlib import Path

from barnraise.protocol.architectures import Architecture
from barnraise.protocol.blueprint import Origin
from barnraise.protocol.messages import Message


class Voice(Message):
    """How a model's chats are spelt, and how its answers end."""

    template: str = ""
    special_tokens: dict[str, str] = {}
    stops: list[int] = []


class Pretrained(Message):
    origin: Origin
    architecture: Architecture
    voice: Voice
    token_ids: dict[str, int | list[int]]
    """Keys of its config that a published fine-tune needs, and training does not."""
    files: dict[str, Path]
    """Its tokenizer's and the like, by name."""
