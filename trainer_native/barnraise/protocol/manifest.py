"""A manifest lists a published folder's hashes.

With it, anyone can check the folder against its run's history.
"""

import re
from typing import Literal

from pydantic import Field

from barnraise.protocol.blueprint import Origin
from barnraise.protocol.messages import Hash, Message

MANIFEST, CARD, WEIGHTS = "manifest.json", "README.md", "model.safetensors"
STATEMENT = "contributors.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter/adapter_config.json", "adapter/adapter_model.safetensors"

_PEFT_PREFIX = "base_model.model."
_LAYER = re.compile(r"\.(\d+)\.")


class Step(Message):
    """A step is one version of the run's history."""

    number: int
    hash: Hash
    parent: int | None
    patch: Hash | None


class Manifest(Message):
    """A manifest holds the hashes of a published model's files and versions.

    A mixture or a tree has no tensors or history here, and its hash is that of its routes.json.
    """

    format: Literal[1] = 1
    run: str = Field(description="The address of the run's page.")
    version: int
    hash: Hash = Field(
        description="The hash of the tensors that were trained, as the run's history has it."
    )
    tensors: list[str] = Field(description="The names of the tensors that were trained.")
    origin: Origin | None
    files: dict[str, Hash] = Field(
        description="The SHA-256 of each file in the folder, by name, except for the texts that "
        "the site writes."
    )
    history: list[Step] = Field(
        description="The versions of the run since the previous checkpoint."
    )
    replayed: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The share of the model's training that audits had replayed and found sound.",
    )

    @property
    def is_routed(self) -> bool:
        return not self.tensors


def line_of(name: str, shape: tuple[int, ...]) -> bytes:
    """Return the line by which hashes name a tensor and its shape."""
    return f"{name} {'x'.join(map(str, shape))}\n".encode()


def layer_in(name: str) -> int | None:
    """Return the layer that a tensor belongs to, or None if it lies before or after them all."""
    found = _LAYER.search(name)
    return int(found[1]) if found else None


def adapter_name(name: str) -> str:
    """Return what peft calls a trained tensor in an adapter's file."""
    return _PEFT_PREFIX + re.sub(r"(\.lora_[AB])\.default", r"\1", name)
