"""This module is the one definition of a model's loss, in two halves so that logits stay small."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from barnraise.coordination.memory import tokens_at_once
from barnraise.data.pictures import LABEL_BYTES, labels_of
from barnraise.data.shards import FIRST, MUTED, TOKEN, Rows
from barnraise.models.building import Model, head_of

Inputs = dict[str, Tensor]
ChunkLoss = Callable[[Model, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    targets: Tensor
    places: Tensor | None = None
    """These indices pick the states that have a target. The field is None if all have one."""

    @classmethod
    def of(cls, model: Model, rows: Rows) -> "Batch":
        return _pictures(model, rows) if classifies(model) else _text(rows, model.device)

    def counted(self, states: Tensor) -> Tensor:
        return states if self.places is None else states[self.places]


def count_targets(model: Model, rows: Rows) -> int:
    return len(rows) if classifies(model) else int(np.count_nonzero(rows[:, 1:] < MUTED))


def row_tokens(model: Model, rows: Rows) -> int:
    config = model.config
    return int(
        (config.image_size // config.patch_size) ** 2 if classifies(model) else rows.shape[1]
    )


def last_states(model: Model, inputs: Inputs) -> Tensor:
    """Return the states that the head reads, as [tokens, width] or [pictures, width]."""
    if classifies(model):
        firsts: Tensor = model.base_model(**inputs).last_hidden_state[:, 0]
        return firsts
    states: Tensor = model.base_model(**inputs, use_cache=False).last_hidden_state
    return states.flatten(0, 1)


def chunks(
    model: Model, states: Tensor, targets: Tensor, tokens: int | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Split the states and their targets into chunks of `tokens` tokens.

    By default, a chunk has as many tokens as have room for their logits on any device.
    """
    size = tokens or tokens_at_once(head_of(model).out_features)
    return zip(states.split(size), targets.split(size), strict=True)


def logits_of(model: Model, states: Tensor) -> Tensor:
    logits: Tensor = head_of(model)(states).float()  # [tokens, vocabulary]
    cap = getattr(model.config, "final_logit_softcapping", None)
    return cap * torch.tanh(logits / cap) if cap else logits


def summed_loss(model: Model, states: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy in nats, summed over the targets."""
    return torch.nn.functional.cross_entropy(logits_of(model, states), targets, reduction="sum")


def head_backward(
    model: Model,
    states: Tensor,
    batch: Batch,
    all_targets: float,
    chunk_loss: ChunkLoss = summed_loss,
    tokens: int | None = None,
) -> Tensor:
    """Run the head's backward pass a chunk at a time, and then the body's once.

    Return the batch's share of the mean loss.
    """
    losses, gradients = [], []
    for chunk, targets in chunks(model, states.detach(), batch.targets, tokens):
        loss = chunk_loss(model, chunk.requires_grad_(), targets) / all_targets
        loss.backward()
        losses.append(loss.detach())
        assert chunk.grad is not None
        gradients.append(chunk.grad)
    states.backward(torch.cat(gradients))
    return torch.stack(losses).sum()


def classifies(model: Model) -> bool:
    return model.main_input_name == "pixel_values"


def pixel_inputs(model: Model, pictures: Tensor) -> Inputs:
    """Return a model's inputs for pictures that come as rows of bytes, without their classes."""
    config, device = model.config, pictures.device
    pixels = (pictures.float() / 255).view(len(pictures), config.image_size, config.image_size, -1)
    mean, spread = (torch.tensor(v, device=device) for v in (config.image_mean, config.image_std))
    return {"pixel_values": ((pixels - mean) / spread).permute(0, 3, 1, 2)}


def _text(rows: Rows, device: torch.device) -> Batch:
    marked = torch.from_numpy(rows).to(device)
    inputs, targets = {"input_ids": marked[:, :-1] & TOKEN}, marked[:, 1:].flatten()
    if (rows[:, 1:-1] & FIRST).any():  # Positions that start again keep the records apart.
        steps = torch.arange(rows.shape[1] - 1, device=device)
        starts = torch.where(marked[:, :-1] & FIRST > 0, steps, 0).cummax(1).values
        inputs["position_ids"] = steps - starts
    if len(places := np.flatnonzero(rows[:, 1:] < MUTED)) == len(targets):
        return Batch(inputs, targets)
    counted = torch.from_numpy(places).to(device)
    return Batch(inputs, targets[counted], counted)


def _pictures(model: Model, rows: Rows) -> Batch:
    inputs = pixel_inputs(model, torch.from_numpy(rows[:, LABEL_BYTES:]).to(model.device))
    return Batch(inputs, torch.from_numpy(labels_of(rows)).to(model.device))
