"""In lo-fi (Wortsman et al., 2022), devices train apart, and their models are averaged once."""

from torch import Tensor

from barnraise.models.weights import Tensors
from barnraise.protocol.settings import OuterStep
from barnraise.protocol.work import Lease
from barnraise.training.methods.device import DeviceHalf

SLOTS = ()


class Device(DeviceHalf):
    def take_version(self, start: Tensors, lease: Lease) -> None:
        self.forget()  # One device may train several of the models.
        super().take_version(start, lease)


def outer_step(mean: Tensor, state: dict[str, Tensor], step: OuterStep, hidden: bool) -> Tensor:
    return step.rate * mean
