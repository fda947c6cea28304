"""This module draws a served answer's tokens so that anyone with the model can check them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from barnraise.models.building import Model
from barnraise.protocol.stages import Drawing
from barnraise.training.loss import last_states, logits_of


def draw_token(logits: Tensor, drawing: Drawing, place: int) -> int:
    """Draw a token from the logits. `place` is its position, counted from the prompt's start."""
    scores, allowed = _scores(logits, drawing, place)
    return int(scores.masked_fill(~allowed, -torch.inf).argmax())


@torch.inference_mode()
def regrets(model: Model, tokens: Sequence[int], first: int, drawing: Drawing) -> list[float]:
    """Return by how many logits each token from place `first` on falls short of the right one."""
    states = last_states(model, {"input_ids": torch.tensor([tokens[:-1]], device=model.device)})
    found = []
    for place in range(first, len(tokens)):
        scores, allowed = _scores(logits_of(model, states[place - 1]), drawing, place)
        found.append(max(float(scores[allowed].max() - scores[tokens[place]]), 0))
    return found


def _scores(logits: Tensor, drawing: Drawing, place: int) -> tuple[Tensor, Tensor]:
    """Return each token's score, and a mask of the tokens that `top_p` allows.

    With Gumbel noise added, the highest score is a draw from the softmax at that temperature.
    """
    logits = logits[: drawing.vocabulary].float().nan_to_num().cpu()
    allowed = torch.ones(len(logits), dtype=torch.bool)
    if not drawing.temperature:
        return logits, allowed
    if drawing.top_p < 1:
        chances, order = ((logits - logits.max()) / drawing.temperature).softmax(0).sort(0, True)
        allowed[order] = chances.cumsum(0) - chances < drawing.top_p
    noise = np.random.default_rng([drawing.seed, place]).gumbel(size=len(logits))
    return logits + drawing.temperature * torch.from_numpy(noise).float(), allowed
