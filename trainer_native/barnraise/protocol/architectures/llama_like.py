"""This module describes Llama, and the families that differ from it in a few norms and biases."""

from typing import Literal, Self

from pydantic import Field, model_validator

from barnraise.protocol.architectures.family import (
    MAX_LAYERS,
    MAX_POSITIONS,
    Activation,
    Linears,
    Rotary,
    activation,
    check_heads,
)
from barnraise.protocol.section import flag, number, whole


class _LlamaLike(Rotary):
    num_key_value_heads: int | None = whole(1, 512, None)
    head_dim: int | None = whole(2, 1_024, None)
    rms_norm_eps: float = number(1e-12, 1e-2, 1e-6)

    @model_validator(mode="after")
    def _check_attention(self) -> Self:
        heads = self.num_attention_heads
        if not self.head_dim or isinstance(self, Llama | Gemma2):
            check_heads(self.hidden_size, heads, "hidden_size", "num_attention_heads")
        check_heads(heads, self._shared_heads, "num_attention_heads", "num_key_value_heads")
        if self._head_width % 2:
            raise ValueError(
                "head_dim, by default hidden_size over num_attention_heads, must be even, "
                f"and is {self._head_width}."
            )
        return self

    @property
    def _head_width(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def _shared_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def _query_key_value_width(self) -> int:
        return (self.num_attention_heads + 2 * self._shared_heads) * self._head_width

    def activations_in(self, context: int) -> int:
        """Add the activations of queries, keys and values that are wider than the layer.

        Each of them has several copies.
        """
        extra_width = max(self.num_attention_heads * self._head_width - self.width, 0)
        return super().activations_in(context) + 8 * extra_width

    def fitted(self, vocabulary: int, context: int) -> Self:
        stated = {"num_key_value_heads": self._shared_heads, "head_dim": self._head_width}
        return super().fitted(vocabulary, context).model_copy(update=stated)

    @property
    def linears(self) -> Linears:
        width, inner = self.width, self.intermediate_size
        queries = self.num_attention_heads * self._head_width
        keys = self._shared_heads * self._head_width
        return {
            "q_proj": (width, queries),
            "k_proj": (width, keys),
            "v_proj": (width, keys),
            "o_proj": (queries, width),
            "gate_proj": (width, inner),
            "up_proj": (width, inner),
            "down_proj": (inner, width),
        }

    @property
    def layer_vectors(self) -> int:
        return 2 * self.width


class Llama(_LlamaLike):
    model_type: Literal["llama"] = "llama"
    hidden_act: Activation = activation("silu")
    attention_bias: bool = flag(False)
    mlp_bias: bool = flag(False)

    @property
    def layer_vectors(self) -> int:
        attention = self._query_key_value_width + self.width
        mlp = 2 * self.intermediate_size + self.width
        return super().layer_vectors + self.attention_bias * attention + self.mlp_bias * mlp


class Mistral(_LlamaLike):
    model_type: Literal["mistral"] = "mistral"
    hidden_act: Activation = activation("silu")
    sliding_window: int | None = whole(8, MAX_POSITIONS, None)


class Qwen2(_LlamaLike):
    model_type: Literal["qwen2"] = "qwen2"
    hidden_act: Activation = activation("silu")

    @property
    def layer_vectors(self) -> int:
        return super().layer_vectors + self._query_key_value_width


class Qwen3(_LlamaLike):
    model_type: Literal["qwen3"] = "qwen3"
    hidden_act: Activation = activation("silu")

    @property
    def layer_vectors(self) -> int:
        return super().layer_vectors + 2 * self._head_width


class Gemma(_LlamaLike):
    model_type: Literal["gemma"] = "gemma"
    hidden_act: Activation = activation("gelu_pytorch_tanh")
    tie_word_embeddings: bool = flag(True)


class _Windowed(_LlamaLike):
    hidden_activation: Activation = activation("gelu_pytorch_tanh")
    tie_word_embeddings: bool = flag(True)
    query_pre_attn_scalar: int = whole(1, 65_536, 256)
    sliding_window: int = whole(8, MAX_POSITIONS, 4_096)
    layer_types: list[Literal["sliding_attention", "full_attention"]] | None = Field(
        None,
        max_length=MAX_LAYERS,
        description="sliding_attention or full_attention for each layer",
    )
    final_logit_softcapping: float | None = number(1, 1e4, None)
    attn_logit_softcapping: float | None = number(1, 1e4, None)

    @model_validator(mode="after")
    def _check_layer_types(self) -> Self:
        if self.layer_types is not None and len(self.layer_types) != self.layers:
            raise ValueError("layer_types must have an entry for each layer.")
        return self

    def activations_in(self, context: int) -> int:
        """Add the activations of attention's scores, if those are capped.

        No fused kernel can cap the scores, so capped ones are kept whole, in several copies.
        """
        scores = 3 * self.heads * context if self.attn_logit_softcapping else 0
        return super().activations_in(context) + scores

    @property
    def layer_vectors(self) -> int:
        return 4 * self.width


class Gemma2(_Windowed):
    model_type: Literal["gemma2"] = "gemma2"


class Gemma3(_Windowed):
    model_type: Literal["gemma3_text"] = "gemma3_text"
    rope_local_base_freq: float = number(1, 1e9, 10_000.0)

    @property
    def layer_vectors(self) -> int:
        return super().layer_vectors + 2 * self._head_width
