"""Doing a lease: steps of a fresh AdamW from given weights on given rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch

from barnraise.codecs.frame import encode_frame
from barnraise.data.shards import Rows
from barnraise.models.building import Model
from barnraise.models.weights import Weights, load_into
from barnraise.protocol.work import Lease, Optimiser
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
    rows_at_once: int,
    carry_on: Callable[[int], bool] = lambda steps_done: True,
) -> Outcome:
    """Train until the lease ends or `carry_on` says no. `start` is left as it was."""
    load_into(model, start)
    steps = zip(rows.reshape(lease.steps, lease.batch, -1), lease.rates, strict=True)
    losses = []
    for loss in take_steps(model, lease.optimiser, steps, rows_at_once):
        losses.append(loss)
        if not carry_on(len(losses)):
            break

    change = {name: start[name].to(p.device) - p.detach() for name, p in model.named_parameters()}
    return Outcome(encode_frame(change, lease.codec), len(losses), sum(losses) / len(losses))


def take_steps(
    model: Model, settings: Optimiser, steps: Iterable[tuple[Rows, float]], rows_at_once: int
) -> Iterator[float]:
    """Take a step of a fresh AdamW for each batch and its rate, and yield the batch's loss."""
    parameters = list(model.parameters())
    optimiser = torch.optim.AdamW(
        parameters,
        betas=(settings.beta1, settings.beta2),
        eps=settings.epsilon,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    for rows, rate in steps:
        batch = torch.from_numpy(rows).to(model.device)
        loss = torch.zeros((), device=model.device)
        for part in batch.split(rows_at_once):
            share = summed_loss(model, part) / batch[:, 1:].numel()
            share.backward()
            loss += share.detach()
        torch.nn.utils.clip_grad_norm_(parameters, settings.gradient_clip, foreach=True)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()
        optimiser.zero_grad()
        yield loss.item()
