"""SparseLoCo (Sarfi et al., 2025) sends each update's top-k, with error feedback on the device.

What is held back decays slowly, and so it does the work of an outer momentum.
"""

from torch import Tensor

from barnraise.codecs.frame import FrameWriter
from barnraise.protocol.settings import OuterStep
from barnraise.training.methods.device import DeviceHalf

SLOTS = ()

_ERROR_DECAY = 0.95


class Device(DeviceHalf):
    """A SparseLoCo device keeps in `carried` what its earlier updates left out."""

    def send(self, update: FrameWriter, name: str, start: Tensor) -> None:
        owed = self.change(name, start)
        if name in self.carried:
            owed.add_(self.carried[name], alpha=_ERROR_DECAY)
        update.add(name, owed)
        self.carried[name] = owed.sub_(update.decoded(name).to(owed.device))


def outer_step(mean: Tensor, state: dict[str, Tensor], step: OuterStep, hidden: bool) -> Tensor:
    return step.rate * mean
