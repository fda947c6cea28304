"""The default method uses a fresh AdamW in each lease, a flattened spectrum and Nesterov momentum.

The flattening is IsoLoCo's. Hidden matrices take short steps on a device, and the merge lengthens
them again. Short steps stay where the devices' gradients agree, and a flattened update bears the
long one.
"""

from torch import Tensor

from barnraise.models.weights import Tensors
from barnraise.protocol.methods import FRESH_ADAMW
from barnraise.protocol.settings import OuterStep
from barnraise.protocol.work import Lease
from barnraise.training.methods.device import DeviceHalf
from barnraise.training.methods.diloco import nesterov
from barnraise.training.spectrum import flatten_spectrum

SLOTS = ("momentum",)


class Device(DeviceHalf):
    """Between a head start and its lease, the model holds only the head start's change."""

    def begin(self, start: Tensors, lease: Lease) -> None:
        if lease.head_start:
            self.engine.add(start, 1)
        else:
            self.begin_head_start(start)

    def begin_head_start(self, start: Tensors) -> None:
        self.forget()
        self.engine.load(start)

    def end_head_start(self, start: Tensors) -> None:
        self.engine.add(start, -1)


def outer_step(mean: Tensor, state: dict[str, Tensor], step: OuterStep, hidden: bool) -> Tensor:
    if hidden:
        mean = mean.lerp(flatten_spectrum(mean), step.flattening) / FRESH_ADAMW.hidden_share
    return nesterov(mean, state["momentum"], step.momentum).mul_(step.rate)
