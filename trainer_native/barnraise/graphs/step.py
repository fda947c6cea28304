"""This module makes the graph of a training step's loss and gradients.

Its inputs and outputs are named in docs/protocol.md.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from barnraise.graphs.tracing import export
from barnraise.models.building import Model, trained_parameters
from barnraise.models.weights import Tensors
from barnraise.training.loss import classifies, last_states, logits_of, pixel_inputs


def step_graph(model: Model, base: Tensors, rows: int, context: int) -> bytes:
    """Return the graph of one forward and backward pass over `rows` rows.

    Its input `shares` weighs the targets, so that passes add up to a batch.
    """

    def step(targets: Tensor, shares: Tensor, **given: Tensor) -> dict[str, Tensor]:
        if classifies(model):
            inputs = pixel_inputs(model, given["pictures"])
        else:
            inputs = {"input_ids": given["tokens"], "position_ids": given["positions"].long()}
        logits = logits_of(model, last_states(model, inputs))
        loss = (cross_entropy(logits, targets.long(), reduction="none") * shares).sum()
        trained = trained_parameters(model)
        gradients = torch.autograd.grad(loss, list(trained.values()))
        return {"loss": loss} | {
            f"gradient of {name}": gradient
            for name, gradient in zip(trained, gradients, strict=True)
        }

    if classifies(model):
        inputs, targets = {"pictures": blank_pictures(model, rows)}, rows
    else:
        inputs = {n: torch.zeros(rows, context, dtype=torch.int32) for n in ("tokens", "positions")}
        targets = rows * context
    inputs |= {"targets": torch.zeros(targets, dtype=torch.int32), "shares": torch.zeros(targets)}
    return export(model, base, step, inputs, training=True)


def blank_pictures(model: Model, count: int) -> Tensor:
    config = model.config
    return torch.zeros(count, config.num_channels * config.image_size**2, dtype=torch.uint8)
