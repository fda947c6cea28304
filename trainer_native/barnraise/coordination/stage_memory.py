"""This module calculates what some of a model's layers take of a device, by arithmetic alone."""

import math
from dataclasses import dataclass

from barnraise.coordination.memory import (
    FOUR_BIT_BYTES,
    LOGIT_COPIES,
    Fit,
    row_bytes,
    tokens_at_once,
)
from barnraise.protocol.blueprint import Blueprint
from barnraise.protocol.plan import Plan
from barnraise.protocol.stages import MAX_DOSSIER_BYTES, ActivationBits

ANSWERS_AT_ONCE = 2
PROMPT_PIECE_TOKENS = 256
MOST_REPLICAS = 3
"""A stage that trains has at most this many replicas. Each sends its gradients to all others."""

_FLOAT_BYTES = 4
_TRAINED_BYTES = 16 + 2 * MOST_REPLICAS
"""These bytes hold a weight, its gradient, two moments and each replica's bfloat16 gradient."""
_MICRO_BATCHES, _MICRO_TOKENS = 16, 2_048
_USUAL_WINDOW = 2_048
_LOGS_AND_HEADERS_BYTES = 5_000_000


@dataclass(frozen=True)
class StageLoad:
    """A stage load is what a split model asks of the devices that hold its layers.

    With a `batch` of 0, the model is served and not trained.
    """

    blueprint: Blueprint
    context: int
    batch: int = 0
    bits: ActivationBits = 16

    @classmethod
    def training(cls, plan: Plan) -> "StageLoad":
        return cls(plan.blueprint, plan.context, plan.batch, plan.method.activation_bits)

    @property
    def layers(self) -> int:
        return self.blueprint.architecture.layers

    @property
    def micro_rows(self) -> int:
        return max(min(math.ceil(self.batch / _MICRO_BATCHES), _MICRO_TOKENS // self.context), 1)

    @property
    def micro_batches(self) -> int:
        return max(math.ceil(self.batch / self.micro_rows), 1)

    @property
    def window(self) -> int:
        """Return the most tokens that a prompt and its answer can have together."""
        wanted = max(self.context, _USUAL_WINDOW)
        return min(self.blueprint.architecture.positions or wanted, wanted)

    @property
    def tokens(self) -> int:
        """Return the tokens in a training step, or 1 for the token that a served model writes."""
        return self.batch * self.context or 1

    @property
    def boundary_bytes(self) -> float:
        """Return the bytes that go one way between two stages in a step."""
        return self.tokens * self.blueprint.architecture.width * self.bits / 8

    def parameters(self, first: int, end: int) -> int:
        model = self.blueprint.architecture
        is_first, is_last = first == 0, end == model.layers
        tied = is_last and getattr(model, "tie_word_embeddings", False)
        ends = (is_first or tied) * model.embedding_parameters + is_last * model.top_parameters
        return (end - first) * model.layer_parameters + ends

    def trained(self, first: int, end: int) -> int:
        blueprint, frozen = self.blueprint, self.blueprint.frozen_layers
        if blueprint.lora:
            tied = getattr(blueprint.architecture, "tie_word_embeddings", False)
            adapters = blueprint.trained - blueprint.token_values * (2 - tied)
            tables = min((first == 0) + (end == self.layers), 2 - tied)
            return adapters // self.layers * (end - first) + tables * blueprint.token_values
        if frozen:
            layers, model = max(end - max(first, frozen), 0), blueprint.architecture
            return layers * model.layer_parameters + (end == self.layers) * model.top_parameters
        return self.parameters(first, end)

    def operations(self, first: int, end: int) -> int:
        """Return the operations that these layers do in a step."""
        model = self.blueprint.architecture
        head = (end == model.layers) * model.outputs * model.width
        return (
            (6 if self.batch else 2) * self.tokens * ((end - first) * model.layer_parameters + head)
        )

    def sum_bytes(self, first: int, end: int) -> int:
        """Return the bytes of gradients that one replica sends another in each step."""
        return bool(self.batch) * self.trained(first, end) * (4 if self.bits == 32 else 2)

    def least_bytes(self, first: int, end: int) -> int:
        model, layers = self.blueprint.architecture, end - first
        trained = self.trained(first, end)
        frozen = self._frozen_bytes(first, end)
        if not self.batch:
            caches = (ANSWERS_AT_ONCE + 1) * layers * 2 * model.width * self.window
            passing = min(PROMPT_PIECE_TOKENS, self.window) * model.layer_activations
            return frozen + _FLOAT_BYTES * (trained + caches + passing)
        micro_tokens = min(self.micro_rows * self.context, tokens_at_once(model.outputs))
        logits = (end == model.layers) * LOGIT_COPIES * micro_tokens * model.outputs
        waiting = 2 * self.tokens * model.width
        return (
            frozen
            + (_TRAINED_BYTES + (self.bits == 32) * 2 * MOST_REPLICAS) * trained
            + _FLOAT_BYTES * (logits + waiting)
            + self.micro_rows * self._row_bytes(layers, checkpointing=True)
        )

    def fit_into(self, first: int, end: int, memory_bytes: int) -> Fit:
        """Return how a stage of these layers does a step within `memory_bytes`.

        The fit's rows are those whose graphs can be kept at once.
        """
        rows, layers = self.micro_rows, end - first
        spare = memory_bytes - self.least_bytes(first, end) + rows * self._row_bytes(layers, True)
        plain = spare // self._row_bytes(layers, checkpointing=False)
        return Fit(plain) if plain >= rows or not self.batch else Fit(rows, checkpointing=True)

    def disk_bytes(self, first: int, end: int) -> int:
        """Return the disk space for a stage's base, a checkpoint and, to train, two versions.

        A dossier takes what is left.
        """
        frozen, version = self._frozen_bytes(first, end), _FLOAT_BYTES * self.trained(first, end)
        return frozen + (3 * version if self.batch else version + _LOGS_AND_HEADERS_BYTES)

    def envelope_bytes(self) -> int:
        """Return the most bytes that one member sends another in one step."""
        tokens = self.tokens if self.batch else self.window
        states = tokens * self.blueprint.architecture.width
        return _FLOAT_BYTES * (states + self.blueprint.trained * bool(self.batch)) + 2**20

    def dossier_bytes(self, first: int, end: int, steps: int) -> int:
        step = 2.2 * self.boundary_bytes + (2 * MOST_REPLICAS - 1) * self.sum_bytes(first, end)
        return min(int(steps * step) + self.blueprint.trained, MAX_DOSSIER_BYTES)

    def _frozen_bytes(self, first: int, end: int) -> int:
        blueprint, model = self.blueprint, self.blueprint.architecture
        if not blueprint.lora:
            return _FLOAT_BYTES * (self.parameters(first, end) - self.trained(first, end))
        saved = int((_FLOAT_BYTES - FOUR_BIT_BYTES) * blueprint.packed) // model.layers
        return _FLOAT_BYTES * self.parameters(first, end) - (end - first) * saved

    def _row_bytes(self, layers: int, checkpointing: bool) -> int:
        return row_bytes(self.blueprint.architecture, layers, self.context, checkpointing)
