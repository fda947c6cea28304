"""Doing a lease: steps of a fresh AdamW from given weights on given rows."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from barnraise.codecs.frame import encode_frame
from barnraise.data.shards import Rows
from barnraise.models.building import Model
from barnraise.models.weights import Weights, load_into
from barnraise.protocol.work import Lease
from barnraise.training.loss import summed_loss


@dataclass(frozen=True)
class Outcome:
    update: bytes
    steps: int
    loss: float


def do_lease(
    model: Model,
    start: Weights,
    rows: Rows,
    lease: Lease,
    carry_on: Callable[[int], bool] = lambda steps_done: True,
) -> Outcome:
    """Train until the lease ends or `carry_on` says no. `start` is left as it was."""
    load_into(model, start)
    settings = lease.optimiser
    parameters = list(model.parameters())
    optimiser = torch.optim.AdamW(
        parameters,
        betas=(settings.beta1, settings.beta2),
        eps=settings.epsilon,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    batches = torch.from_numpy(rows).to(model.device).view(lease.steps, lease.batch, -1)
    losses = []
    for batch, rate in zip(batches, lease.rates, strict=True):
        loss = summed_loss(model, batch) / batch[:, 1:].numel()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, settings.gradient_clip, foreach=True)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
        if not carry_on(len(losses)):
            break

    change = {name: start[name].to(p.device) - p.detach() for name, p in model.named_parameters()}
    return Outcome(encode_frame(change, lease.codec), len(losses), sum(losses) / len(losses))
