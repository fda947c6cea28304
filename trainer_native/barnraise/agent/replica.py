"""A device's copy of a run's model. For the training process only."""

import math
from collections.abc import Callable

from barnraise.agent.orders import Follow, Train, Trained
from barnraise.coordination.memory import rows_at_once
from barnraise.data.shards import read_ranges
from barnraise.models.building import build_model
from barnraise.models.weights import Weights, apply_patch, load_tensors, weights_hash
from barnraise.protocol.architectures import Architecture
from barnraise.protocol.errors import BarnraiseError
from barnraise.training.lease import do_lease


class Replica:
    """The master copy, which only checkpoints and patches change, and a model to train from it."""

    def __init__(self, architecture: Architecture, device: str) -> None:
        self.architecture = architecture
        self._model = build_model(architecture).to(device)
        self._master: Weights = {}

    def follow(self, order: Follow) -> str:
        """Returns the hash of the weights as they then are."""
        for hop in order.route:
            path = order.blobs / hop.blob.hash
            if hop.kind == "checkpoint":
                self._master = load_tensors(path)
            else:
                apply_patch(self._master, path.read_bytes(), order.run.patch_codec)
        return weights_hash(self._master)

    def train(self, order: Train, carry_on: Callable[[int], bool]) -> Trained:
        rows = read_ranges(order.lease.data, order.blobs.joinpath)
        at_once = rows_at_once(self.architecture, context=rows.shape[1] - 1)
        outcome = do_lease(self._model, self._master, rows, order.lease, at_once, carry_on)
        if not math.isfinite(outcome.loss):
            raise BarnraiseError("The loss is not finite, so this lease has nothing to hand in.")
        order.update.write_bytes(outcome.update)
        return Trained(steps=outcome.steps, loss=outcome.loss)
