"""Each method is one file with a device's half and the site's half.

To add one, write its file, list it here, and give it a row in `protocol/methods.py`.
"""

from typing import Protocol

from torch import Tensor

from barnraise.protocol.settings import OuterStep
from barnraise.protocol.work import MethodName
from barnraise.training.methods import (
    async_diloco,
    default,
    demo,
    diloco,
    lofi,
    sparseloco,
    streaming,
)
from barnraise.training.methods.device import DeviceHalf


class Halves(Protocol):
    """A method's file defines these names."""

    @property
    def Device(self) -> type[DeviceHalf]: ...  # noqa: N802

    @property
    def SLOTS(self) -> tuple[str, ...]:  # noqa: N802
        """Return the names of the tensors that the site carries for each tensor of the model."""

    def outer_step(
        self, mean: Tensor, state: dict[str, Tensor], step: OuterStep, hidden: bool
    ) -> Tensor:
        """Return what to subtract from one tensor, given its mean update. Move `state` in place."""


HALVES: dict[MethodName, Halves] = {
    "default": default,
    "diloco": diloco,
    "async": async_diloco,
    "streaming": streaming,
    "sparseloco": sparseloco,
    "demo": demo,
    "lofi": lofi,
}
