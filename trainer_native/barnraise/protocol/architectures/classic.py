"""This module describes GPT-2 and GPT-NeoX, which have biases throughout."""

from typing import Literal, Self

from pydantic import model_validator

from barnraise.protocol.architectures.family import (
    MAX_LAYERS,
    MAX_WIDTH,
    Activation,
    Language,
    Linears,
    Rotary,
    activation,
    check_heads,
)
from barnraise.protocol.limits import MAX_CONTEXT
from barnraise.protocol.section import flag, number, whole


class _Biased(Language):
    @property
    def layer_vectors(self) -> int:
        return 4 * self.width + sum(outputs for _, outputs in self.linears.values())

    @property
    def top_parameters(self) -> int:
        return super().top_parameters + self.width


class GptNeox(Rotary, _Biased):
    model_type: Literal["gpt_neox"] = "gpt_neox"
    hidden_act: Activation = activation("gelu")
    layer_norm_eps: float = number(1e-12, 1e-2, 1e-5)
    use_parallel_residual: bool = flag(True)
    partial_rotary_factor: float = number(0.05, 1, 0.25)

    @model_validator(mode="after")
    def _check_attention(self) -> Self:
        heads = self.num_attention_heads
        check_heads(self.hidden_size, heads, "hidden_size", "num_attention_heads")
        rotated = int(self.hidden_size // heads * self.partial_rotary_factor)
        if not rotated or rotated % 2:
            raise ValueError(
                f"partial_rotary_factor times a head's width must be even, and is {rotated}."
            )
        return self

    @property
    def linears(self) -> Linears:
        width, inner = self.width, self.intermediate_size
        return {
            "query_key_value": (width, 3 * width),
            "dense": (width, width),
            "dense_h_to_4h": (width, inner),
            "dense_4h_to_h": (inner, width),
        }


class Gpt2(_Biased):
    model_type: Literal["gpt2"] = "gpt2"
    n_embd: int = whole(8, MAX_WIDTH)
    n_layer: int = whole(1, MAX_LAYERS)
    n_head: int = whole(1, 512)
    n_inner: int | None = whole(8, 4 * MAX_WIDTH, None)
    n_positions: int | None = whole(8, MAX_CONTEXT, None)
    activation_function: Activation = activation("gelu_new")
    layer_norm_epsilon: float = number(1e-12, 1e-2, 1e-5)
    tie_word_embeddings: bool = flag(True)

    @model_validator(mode="after")
    def _check_attention(self) -> Self:
        check_heads(self.n_embd, self.n_head, "n_embd", "n_head")
        return self

    @property
    def width(self) -> int:
        return self.n_embd

    @property
    def layers(self) -> int:
        return self.n_layer

    @property
    def heads(self) -> int:
        return self.n_head

    @property
    def positions(self) -> int | None:
        return self.n_positions

    def _with_positions(self, positions: int) -> Self:
        return self.model_copy(update={"n_positions": positions})

    @property
    def linears(self) -> Linears:
        width, inner = self.width, self.n_inner or 4 * self.width
        return {
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "mlp.c_fc": (width, inner),
            "mlp.c_proj": (inner, width),
        }

    @property
    def embedding_parameters(self) -> int:
        return super().embedding_parameters + (self.n_positions or 0) * self.width
