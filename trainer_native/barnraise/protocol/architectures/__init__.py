"""This package is the allow-list of Hugging Face model types and config keys.

Each class counts its parameters by arithmetic, so that the site can refuse a model that is too
large without importing torch or allocating anything. Tests hold the counts to `transformers`.
"""

from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field

from barnraise.protocol.architectures.classic import Gpt2, GptNeox
from barnraise.protocol.architectures.llama_like import (
    Gemma,
    Gemma2,
    Gemma3,
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
)
from barnraise.protocol.architectures.vision import Vit

__all__ = ["FAMILIES", "Architecture", "Llama", "Vit"]

_Any = Llama | Mistral | Qwen2 | Qwen3 | Gemma | Gemma2 | Gemma3 | GptNeox | Gpt2 | Vit

FAMILIES: dict[str, type[_Any]] = {
    family.model_fields["model_type"].default: family for family in get_args(_Any)
}


def _llama_by_default(table: Any) -> Any:
    return {"model_type": "llama"} | table if isinstance(table, dict) else table


Architecture = Annotated[
    _Any, Field(discriminator="model_type"), BeforeValidator(_llama_by_default)
]
