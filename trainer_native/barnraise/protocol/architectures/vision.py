"""The vision transformer classifies pictures. Its tokens are a picture's patches."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from barnraise.protocol.architectures.family import (
    Activation,
    Linears,
    Stack,
    activation,
    check_heads,
)
from barnraise.protocol.limits import MAX_CLASSES
from barnraise.protocol.section import number, whole

CHANNELS = 3

_Level = Annotated[float, Field(ge=0, le=1)]
_Spread = Annotated[float, Field(ge=0.01, le=1)]
_COLOURS = "three numbers up to 1, for red, green and blue"


class Vit(Stack):
    model_type: Literal["vit"] = "vit"
    hidden_act: Activation = activation("gelu")
    layer_norm_eps: float = number(1e-12, 1e-2, 1e-12)
    image_size: int = whole(8, 512, 32)
    patch_size: int = whole(4, 64, 4)
    num_labels: int = whole(2, MAX_CLASSES, 2)
    image_mean: tuple[_Level, _Level, _Level] = Field((0.5, 0.5, 0.5), description=_COLOURS)
    image_std: tuple[_Spread, _Spread, _Spread] = Field((0.5, 0.5, 0.5), description=_COLOURS)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        check_heads(self.width, self.num_attention_heads, "hidden_size", "num_attention_heads")
        check_heads(self.image_size, self.patch_size, "image_size", "patch_size")
        return self

    @property
    def outputs(self) -> int:
        return self.num_labels

    @property
    def positions(self) -> int:
        return (self.image_size // self.patch_size) ** 2 + 1

    @property
    def linears(self) -> Linears:
        width, inner = self.width, self.intermediate_size
        attention = dict.fromkeys(["q_proj", "k_proj", "v_proj", "o_proj"], (width, width))
        return attention | {"fc1": (width, inner), "fc2": (inner, width)}

    @property
    def layer_vectors(self) -> int:
        return 9 * self.width + self.intermediate_size

    @property
    def embedding_parameters(self) -> int:
        return self.width * (CHANNELS * self.patch_size**2 + self.positions + 2)

    @property
    def head_parameters(self) -> int:
        return (self.width + 1) * self.num_labels

    @property
    def top_parameters(self) -> int:
        return 2 * self.width + self.head_parameters
