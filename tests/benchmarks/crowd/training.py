"""One replica does the leases and inspections of many devices, with the agent's own code.

Blobs and versions lie in one folder, each under its hash, so a run's devices share its weights.
"""

import os

import torch

from barnraise.agent import orders
from barnraise.agent.training.replica import Replica
from barnraise.protocol import work
from barnraise.protocol.messages import Blob


class SharedReplica:
    def __init__(self, run, hardware, blobs):
        """All runs must have the model and the method of `run`."""
        torch.set_num_threads(1)
        self._run, self._blobs = run, blobs
        self._replica, self._loaded = Replica(run, hardware, blobs), None
        self._result = blobs / f"result-{os.getpid()}"

    def is_ready(self):
        return True

    def follow(self, held, hop):
        """Take one hop from the version `held`, and return the hash of the weights."""
        if hop.kind == "patch":
            self._load(held)
        self._follow(hop)
        self._replica.save_snapshot(orders.SaveSnapshot(path=self._result))
        self._result.replace(self._blobs / self._loaded)
        return self._loaded

    def train(self, lease):
        """Return the lease's update, its steps and its loss."""
        self._load(lease.start)
        order = orders.Train(lease=lease, blobs=self._blobs, update=self._result)
        trained = self._replica.train(order, lambda _: True)
        return self._result.read_bytes(), trained.steps, trained.loss

    def inspect(self, held, task):
        """Return a replay's bytes or an appraisal's measures, for a device that holds `held`."""
        if held:
            self._load(held)
        order = orders.RunInspection(
            run=self._run, task=task, blobs=self._blobs, result=self._result
        )
        reply = self._replica.run_inspection(order, lambda _: True)
        return reply.measures if isinstance(reply, orders.Measured) else self._result.read_bytes()

    def _load(self, version):
        if self._loaded != version.hash:
            file = Blob(hash=version.hash, size=(self._blobs / version.hash).stat().st_size)
            self._follow(work.Hop(kind="checkpoint", blob=file, version=version))

    def _follow(self, hop):
        order = orders.Follow(run=self._run, route=[hop], blobs=self._blobs)
        self._loaded = self._replica.follow(order)
