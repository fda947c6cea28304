"""This method is asynchronous DiLoCo (Liu et al., 2024), with delayed Nesterov momentum.

Each update moves the weights at once, by its share of a round's worth. The momentum moves, and
moves them, only once for each round's worth. The paper's other half, steps that follow a device's
speed, is how coordination sizes every lease.
"""

import torch
from torch import Tensor

from barnraise.protocol.settings import OuterStep
from barnraise.training.methods.device import DeviceHalf

Device = DeviceHalf
SLOTS = ("momentum", "buffer")


def outer_step(mean: Tensor, state: dict[str, Tensor], step: OuterStep, hidden: bool) -> Tensor:
    # Updates that arrived during the last merge come together.
    direction = mean * (step.updates / step.devices)
    state["buffer"] += direction
    if step.updates_before % step.devices + step.updates >= step.devices:
        state["momentum"].mul_(step.momentum).add_(state["buffer"])
        state["buffer"] = torch.zeros_like(mean)
        direction.add_(state["momentum"], alpha=step.momentum)
    return direction.mul_(step.rate)
