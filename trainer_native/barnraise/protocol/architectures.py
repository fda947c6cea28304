"""The allow-list of Hugging Face model types and config keys.

Each class counts its parameters by arithmetic, so that the site can refuse a model that is too
large without importing torch or allocating anything. Tests hold the counts to `transformers`.
"""

from abc import abstractmethod
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from barnraise.protocol.limits import MAX_CONTEXT
from barnraise.protocol.section import Section, flag, number, whole

_Activation = Literal["silu", "gelu", "gelu_new", "relu"]
_ACTIVATIONS = "one of silu, gelu, gelu_new, relu"
_MAX_WIDTH = 65_536
_MAX_LAYERS = 256


def _check_heads(width: int, heads: int, width_key: str, heads_key: str) -> None:
    if width % heads:
        raise ValueError(f"{width_key} ({width}) must be a multiple of {heads_key} ({heads}).")


class _Family(Section):
    vocab_size: int | None = whole(256, 262_144, None)
    initializer_range: float = number(1e-5, 1, 0.02)
    tie_word_embeddings: bool = flag(False)

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def _layers_and_inner_width(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def positions(self) -> int | None:
        """The longest sequence that the config allows, if it says."""

    @abstractmethod
    def _parameters_without_embeddings(self) -> int: ...

    @abstractmethod
    def _with_positions(self, positions: int) -> Self: ...

    def fitted(self, vocabulary: int, context: int) -> Self:
        """This config with whatever it left open taken from the data."""
        fitted = self._with_positions(self.positions or context)
        return fitted.model_copy(update={"vocab_size": self.vocab_size or vocabulary})

    @property
    def vocabulary(self) -> int:
        return self.vocab_size or 256

    @property
    def layers(self) -> int:
        return self._layers_and_inner_width[0]

    @property
    def layer_activations(self) -> int:
        """Roughly how many values a layer keeps of a token for its backward pass, erring high."""
        return 16 * self.width + 6 * self._layers_and_inner_width[1]

    @property
    def largest_tensor(self) -> int:
        return self.width * max(self.vocabulary, self._layers_and_inner_width[1], 3 * self.width)

    @property
    def parameters(self) -> int:
        tables = 1 if self.tie_word_embeddings else 2
        return tables * self.vocabulary * self.width + self._parameters_without_embeddings()


class _Rotary(_Family):
    hidden_size: int = whole(8, _MAX_WIDTH)
    intermediate_size: int = whole(8, 4 * _MAX_WIDTH)
    num_hidden_layers: int = whole(1, _MAX_LAYERS)
    num_attention_heads: int = whole(1, 512)
    max_position_embeddings: int | None = whole(8, 32 * MAX_CONTEXT, None)

    @model_validator(mode="before")
    @classmethod
    def _default_intermediate_size(cls, table: Any) -> Any:
        # The library's own defaults suit models of billions of parameters.
        if isinstance(table, dict) and isinstance(width := table.get("hidden_size"), int):
            return {"intermediate_size": 3 * min(max(width, 8), _MAX_WIDTH)} | table
        return table

    @property
    def width(self) -> int:
        return self.hidden_size

    @property
    def _layers_and_inner_width(self) -> tuple[int, int]:
        return self.num_hidden_layers, self.intermediate_size

    @property
    def positions(self) -> int | None:
        return self.max_position_embeddings

    def _with_positions(self, positions: int) -> Self:
        return self.model_copy(update={"max_position_embeddings": positions})


class _LlamaLike(_Rotary):
    num_key_value_heads: int | None = whole(1, 512, None)
    head_dim: int | None = whole(2, 1_024, None)
    hidden_act: _Activation = Field("silu", description=_ACTIVATIONS)
    rms_norm_eps: float = number(1e-12, 1e-2, 1e-6)
    rope_theta: float = number(1, 1e9, 10_000.0)

    @model_validator(mode="after")
    def _check_attention(self) -> Self:
        heads = self.num_attention_heads
        _check_heads(self.hidden_size, heads, "hidden_size", "num_attention_heads")
        _check_heads(heads, self._shared_heads, "num_attention_heads", "num_key_value_heads")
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

    def fitted(self, vocabulary: int, context: int) -> Self:
        stated = {"num_key_value_heads": self._shared_heads, "head_dim": self._head_width}
        return super().fitted(vocabulary, context).model_copy(update=stated)

    def _biases_per_layer(self) -> int:
        return 0

    def _parameters_without_embeddings(self) -> int:
        attention = self._query_key_value_width + self.num_attention_heads * self._head_width
        layer = self.width * (attention + 3 * self.intermediate_size + 2)
        return self.num_hidden_layers * (layer + self._biases_per_layer()) + self.width


class Llama(_LlamaLike):
    model_type: Literal["llama"] = "llama"
    attention_bias: bool = flag(False)
    mlp_bias: bool = flag(False)

    def _biases_per_layer(self) -> int:
        attention = self._query_key_value_width + self.width
        mlp = 2 * self.intermediate_size + self.width
        return self.attention_bias * attention + self.mlp_bias * mlp


class Mistral(_LlamaLike):
    model_type: Literal["mistral"] = "mistral"
    sliding_window: int = whole(8, 32 * MAX_CONTEXT, 4_096)


class Qwen3(_LlamaLike):
    model_type: Literal["qwen3"] = "qwen3"

    def _parameters_without_embeddings(self) -> int:
        head_norms = 2 * self._head_width * self.num_hidden_layers
        return super()._parameters_without_embeddings() + head_norms


def _classic_layers(width: int, layers: int, inner: int) -> int:
    """Parameters of GPT-style blocks, which have biases throughout, and of the final norm."""
    return layers * (4 * width * width + 2 * width * inner + inner + 9 * width) + 2 * width


class GptNeox(_Rotary):
    model_type: Literal["gpt_neox"] = "gpt_neox"
    hidden_act: _Activation = Field("gelu", description=_ACTIVATIONS)
    layer_norm_eps: float = number(1e-12, 1e-2, 1e-5)
    use_parallel_residual: bool = flag(True)

    @model_validator(mode="after")
    def _check_attention(self) -> Self:
        # A quarter of each head is rotated, in pairs.
        heads = 8 * self.num_attention_heads
        _check_heads(self.hidden_size, heads, "hidden_size", "8 times num_attention_heads")
        return self

    def _parameters_without_embeddings(self) -> int:
        return _classic_layers(self.width, *self._layers_and_inner_width)


class Gpt2(_Family):
    model_type: Literal["gpt2"] = "gpt2"
    n_embd: int = whole(8, _MAX_WIDTH)
    n_layer: int = whole(1, _MAX_LAYERS)
    n_head: int = whole(1, 512)
    n_inner: int | None = whole(8, 4 * _MAX_WIDTH, None)
    n_positions: int | None = whole(8, MAX_CONTEXT, None)
    activation_function: _Activation = Field("gelu_new", description=_ACTIVATIONS)
    layer_norm_epsilon: float = number(1e-12, 1e-2, 1e-5)
    tie_word_embeddings: bool = flag(True)

    @model_validator(mode="after")
    def _check_attention(self) -> Self:
        _check_heads(self.n_embd, self.n_head, "n_embd", "n_head")
        return self

    @property
    def width(self) -> int:
        return self.n_embd

    @property
    def _layers_and_inner_width(self) -> tuple[int, int]:
        return self.n_layer, self.n_inner or 4 * self.width

    @property
    def positions(self) -> int | None:
        return self.n_positions

    def _with_positions(self, positions: int) -> Self:
        return self.model_copy(update={"n_positions": positions})

    def _parameters_without_embeddings(self) -> int:
        layers = _classic_layers(self.width, *self._layers_and_inner_width)
        return layers + (self.n_positions or 0) * self.width


def _llama_by_default(table: Any) -> Any:
    return {"model_type": "llama"} | table if isinstance(table, dict) else table


Architecture = Annotated[
    Llama | Mistral | Qwen3 | GptNeox | Gpt2,
    Field(discriminator="model_type"),
    BeforeValidator(_llama_by_default),
]
