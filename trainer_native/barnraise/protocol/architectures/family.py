"""This module holds what all families of models have in common."""

from abc import abstractmethod
from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from barnraise.protocol.limits import MAX_CONTEXT
from barnraise.protocol.section import Section, flag, number, whole

Activation = Literal["silu", "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "relu"]
Linears = dict[str, tuple[int, int]]
"""This type maps the name of each matrix of a layer to its numbers of inputs and outputs."""

MAX_WIDTH = 65_536
MAX_LAYERS = 256
MAX_POSITIONS = 64 * MAX_CONTEXT


def activation(default: Activation) -> Any:
    return Field(default, description=f"one of {', '.join(get_args(Activation))}")


def check_heads(width: int, heads: int, width_key: str, heads_key: str) -> None:
    if width % heads:
        raise ValueError(f"{width_key} ({width}) must be a multiple of {heads_key} ({heads}).")


class Family(Section):
    initializer_range: float = number(1e-5, 1, 0.02)

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def layers(self) -> int: ...

    @property
    @abstractmethod
    def heads(self) -> int: ...

    @property
    @abstractmethod
    def outputs(self) -> int:
        """Return the number of tokens or classes among which the model chooses."""

    @property
    @abstractmethod
    def positions(self) -> int | None:
        """Return the longest sequence that the config allows, or None if it does not say."""

    @property
    @abstractmethod
    def linears(self) -> Linears: ...

    @property
    @abstractmethod
    def layer_vectors(self) -> int:
        """Return the number of parameters in a layer's norms and biases."""

    @property
    @abstractmethod
    def embedding_parameters(self) -> int: ...

    @property
    @abstractmethod
    def top_parameters(self) -> int:
        """Count the parameters of the last norm, and of the head unless that is the embeddings."""

    @property
    def layer_matrices(self) -> int:
        return sum(inputs * outputs for inputs, outputs in self.linears.values())

    @property
    def layer_parameters(self) -> int:
        return self.layer_matrices + self.layer_vectors

    @property
    def parameters(self) -> int:
        return self.embedding_parameters + self.layers * self.layer_parameters + self.top_parameters

    @property
    def layer_activations(self) -> int:
        """Estimate how many values a layer keeps of a token for its backward pass, erring high."""
        return 16 * self.width + 6 * max(inputs for inputs, _ in self.linears.values())

    def activations_in(self, context: int) -> int:
        """Return `layer_activations` plus what attention keeps in rows of that length.

        Attention keeps at least a mask.
        """
        return self.layer_activations + context

    @property
    def largest_tensor(self) -> int:
        widest = max(map(max, self.linears.values()))
        return self.width * max(self.outputs, widest, 3 * self.width)


class Language(Family):
    vocab_size: int | None = whole(256, 2**20, None)
    tie_word_embeddings: bool = flag(False)

    @abstractmethod
    def _with_positions(self, positions: int) -> Self: ...

    def fitted(self, vocabulary: int, context: int) -> Self:
        """Return this config, with whatever it left open taken from the data."""
        fitted = self._with_positions(self.positions or context)
        return fitted.model_copy(update={"vocab_size": self.vocab_size or vocabulary})

    @property
    def outputs(self) -> int:
        return self.vocab_size or 256

    @property
    def embedding_parameters(self) -> int:
        return self.outputs * self.width

    @property
    def top_parameters(self) -> int:
        return self.width + (0 if self.tie_word_embeddings else self.outputs * self.width)


class Stack(Family):
    """A stack has the config keys by which most families give their size."""

    hidden_size: int = whole(8, MAX_WIDTH)
    intermediate_size: int = whole(8, 4 * MAX_WIDTH)
    num_hidden_layers: int = whole(1, MAX_LAYERS)
    num_attention_heads: int = whole(1, 512)

    @model_validator(mode="before")
    @classmethod
    def _default_intermediate_size(cls, table: Any) -> Any:
        # The library's own defaults suit models of billions of parameters.
        if isinstance(table, dict) and isinstance(width := table.get("hidden_size"), int):
            return {"intermediate_size": 3 * min(max(width, 8), MAX_WIDTH)} | table
        return table

    @property
    def width(self) -> int:
        return self.hidden_size

    @property
    def layers(self) -> int:
        return self.num_hidden_layers

    @property
    def heads(self) -> int:
        return self.num_attention_heads


class RopeScaling(Section):
    rope_type: Literal["linear", "llama3", "yarn"] = Field(description="linear, llama3 or yarn")
    factor: float = number(1, 1e4)
    low_freq_factor: float | None = number(0.01, 1e4, None)
    high_freq_factor: float | None = number(0.01, 1e4, None)
    original_max_position_embeddings: int | None = whole(8, MAX_POSITIONS, None)


class Rotary(Stack, Language):
    max_position_embeddings: int | None = whole(8, MAX_POSITIONS, None)
    rope_theta: float = number(1, 1e9, 10_000.0)
    rope_scaling: RopeScaling | None = Field(None, description="a table with rope_type and factor")

    @property
    def positions(self) -> int | None:
        return self.max_position_embeddings

    def _with_positions(self, positions: int) -> Self:
        return self.model_copy(update={"max_position_embeddings": positions})
