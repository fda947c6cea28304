"""This module sums weights' gradients among the devices that hold the same tensors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from barnraise.pipeline import boundary
from barnraise.pipeline.stage import Stage
from barnraise.protocol.stages import ActivationBits, Pipeline


@dataclass(frozen=True)
class Pool:
    """A pool is a set of tensors whose gradients several members sum.

    A stage's own tensors are pool 0. Embeddings that are also the head are pool 1.
    """

    index: int
    parameters: Sequence[Tensor]
    holders: Sequence[int]
    bits: ActivationBits

    @property
    def size(self) -> int:
        return sum(boundary.size_of(p.numel(), self.bits) for p in self.parameters)

    def contribution(self) -> bytes:
        gradients = (torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters)
        return b"".join(boundary.encode(gradient, self.bits) for gradient in gradients)

    def add_up(self, contributions: dict[int, bytes]) -> None:
        """Set each gradient to the sum of the holders' contributions.

        Every holder adds them in one order, and uses its own as the others got it, so that all get
        the same sum.
        """
        start = 0
        for parameter in self.parameters:
            end = start + boundary.size_of(parameter.numel(), self.bits)
            total = torch.zeros(parameter.shape)
            for holder in self.holders:
                part = memoryview(contributions[holder])[start:end]
                total += boundary.decode(part, tuple(parameter.shape), self.bits)
            parameter.grad, start = total.to(parameter.device), end


def pools_of(stage: Stage, pipeline: Pipeline, members: Collection[int]) -> dict[int, Pool]:
    """Return the stage's pools that another of the members holds too, by index."""
    named, pools = sorted(stage.engine.parameters.items()), {}
    for index in (0, 1):
        stages, parameters = set(), []
        for name, parameter in named:
            holding = {n for n, s in enumerate(pipeline.spans) if s.holds(name, stage.architecture)}
            if (len(holding) > 1) == index:
                stages = holding
                parameters.append(parameter)
        if len(holders := [m for m in sorted(members) if pipeline.hands[m].stage in stages]) > 1:
            pools[index] = Pool(index, parameters, holders, 32 if pipeline.bits == 32 else 16)
    return pools
