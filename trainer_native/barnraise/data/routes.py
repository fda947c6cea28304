"""This module defines the index of a folder that holds a mixture.

A mixture is a model of paths, or a tree of experts.
"""

from typing import Literal

from pydantic import Field

from barnraise.data.pretrained import Voice
from barnraise.protocol.blueprint import Blueprint
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.messages import Count, Hash, Message

ROUTES, ROUTER, TOKENIZER = "routes.json", "router.safetensors", "tokenizer.json"


class Route(Message):
    """A route is a path, an expert, or a tree's base."""

    name: str
    parent: Count | None = Field(None, description="Its place among the routes.")
    run: Count
    blueprint: Blueprint
    context: Count
    chats: bool
    voice: Voice
    weights: list[str] = Field(description="The files that hold what is trained, between them.")


class Routes(Message):
    format: Literal[1] = 1
    routes: list[Route] = Field(min_length=1, description="In the router's order.")
    base: str | None = Field(description="The file of the weights that blueprints leave frozen.")
    files: dict[str, Hash]

    @property
    def text(self) -> str:
        return self.model_dump_json(indent=2)

    @property
    def hash(self) -> str:
        return blob_of(self.text.encode()).hash
