"""The one definition of a language model's loss, in two halves so that logits stay small."""

from collections.abc import Iterator

import torch
from torch import Tensor

from barnraise.coordination.memory import tokens_at_once
from barnraise.models.building import Model


def last_states(model: Model, rows: Tensor) -> Tensor:
    """From [rows, context + 1] to what the head reads: [tokens, width]."""
    states: Tensor = model.base_model(input_ids=rows[:, :-1], use_cache=False).last_hidden_state
    return states.flatten(0, 1)


def chunks(model: Model, states: Tensor, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The states and their targets, as many tokens at a time as have room for their logits."""
    size = tokens_at_once(model.config.vocab_size)
    return zip(states.split(size), rows[:, 1:].flatten().split(size), strict=True)


def summed_loss(model: Model, states: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy in nats, summed over the targets."""
    logits = model.get_output_embeddings()(states).float()  # [tokens, vocabulary]
    return torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
