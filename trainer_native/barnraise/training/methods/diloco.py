"""In DiLoCo (Douillard et al., 2023), the mean update is the gradient of an outer Nesterov step."""

from torch import Tensor

from barnraise.protocol.settings import OuterStep
from barnraise.training.methods.device import DeviceHalf

Device = DeviceHalf
SLOTS = ("momentum",)


def outer_step(mean: Tensor, state: dict[str, Tensor], step: OuterStep, hidden: bool) -> Tensor:
    return nesterov(mean, state["momentum"], step.momentum).mul_(step.rate)


def nesterov(gradient: Tensor, momentum: Tensor, decay: float) -> Tensor:
    """Return the direction of a Nesterov step, and move `momentum` in place."""
    momentum.mul_(decay).add_(gradient)
    return gradient.add(momentum, alpha=decay)
