"""In Streaming DiLoCo (Douillard et al., 2025), each lease sends one fragment of the model.

A device trains on through the merge, on weights of its own, and then mixes the merged fragment into
them. The site's half is DiLoCo's.
"""

import torch

from barnraise.models.weights import Tensors
from barnraise.protocol.work import Lease
from barnraise.training.methods import diloco
from barnraise.training.methods.device import DeviceHalf

SLOTS = diloco.SLOTS
outer_step = diloco.outer_step

_OWN_SHARE = 0.5


class Device(DeviceHalf):
    """A streaming device keeps in `carried` the last version that it took."""

    @torch.no_grad()
    def take_version(self, start: Tensors, lease: Lease) -> None:
        for name, own in self.engine.parameters.items():
            if name not in self.carried:
                own.copy_(start[name])
            elif not torch.equal(self.carried[name], start[name]):
                own.lerp_(start[name].to(own.device), 1 - _OWN_SHARE)
            self.carried[name] = start[name].clone()
