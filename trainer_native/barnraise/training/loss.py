"""The one definition of a language model's loss."""

import torch
from torch import Tensor

from barnraise.models.building import Model


def summed_loss(model: Model, rows: Tensor) -> Tensor:
    """Cross-entropy in nats, summed over the targets of `rows`, which is [rows, context + 1]."""
    logits = model(input_ids=rows[:, :-1], use_cache=False).logits  # [rows, context, vocabulary]
    targets = rows[:, 1:].flatten()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets, reduction="sum")
