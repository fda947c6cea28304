"""This module runs micro-batches through one device's stage, in one attempt at a step."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from barnraise.data.shards import Rows
from barnraise.pipeline.stage import Stage
from barnraise.training.loss import Batch, count_targets, head_backward


class Passes:
    """This class runs one attempt's forward and backward passes.

    The loss is divided by the whole batch's targets, so that routing changes nothing.
    """

    def __init__(self, stage: Stage, rows: Rows, micro_rows: int) -> None:
        self._stage, self._rows, self._micro_rows = stage, rows, micro_rows
        self._targets = count_targets(stage.model, rows)
        self._room = max(stage.engine.fit.rows_at_once // micro_rows - 1, 0)
        """This many autograd graphs may wait for their gradients.

        Any others are made again from their inputs.
        """
        self._held: dict[int, tuple[Tensor | None, Tensor | None]] = {}
        self.loss = self.seconds = 0.0
        stage.engine.clear_gradients()

    def shape_of(self, micro: int) -> tuple[int, int, int]:
        rows, tokens = self._rows_of(micro).shape
        return rows, tokens - 1, self._stage.architecture.width

    def awaits(self, micro: int) -> bool:
        return micro in self._held

    def forward(self, micro: int, before: Tensor | None) -> Tensor:
        keeps = sum(after is not None for _, after in self._held.values()) < self._room
        with self._timed(), torch.set_grad_enabled(keeps):
            after = self._run(micro, before := self._leaf(before))[0]
        self._held[micro] = before, after if keeps else None
        return after

    def backward(self, micro: int, gradient: Tensor) -> Tensor | None:
        """Run a micro-batch's backward pass, and return the gradient for the stage before."""
        before, after = self._held.pop(micro)
        with self._timed():
            after = self._run(micro, before)[0] if after is None else after
            if after.requires_grad:
                after.backward(gradient.to(after.device))
        return None if before is None else before.grad

    def turn(self, micro: int, before: Tensor) -> Tensor | None:
        """Run the last stage's forward and backward passes, and return its input's gradient."""
        with self._timed():
            after, batch = self._run(micro, leaf := self._leaf(before))
            states = batch.counted(after.flatten(0, 1))
            self.loss += head_backward(self._stage.model, states, batch, self._targets).item()
        assert leaf is not None
        return leaf.grad

    def _run(self, micro: int, before: Tensor | None) -> tuple[Tensor, Batch]:
        batch = Batch.of(self._stage.model, self._rows_of(micro))
        return self._stage.states_after(batch.inputs, before), batch

    def _leaf(self, before: Tensor | None) -> Tensor | None:
        return None if before is None else before.to(self._stage.model.device).requires_grad_()

    def _rows_of(self, micro: int) -> Rows:
        return self._rows[micro * self._micro_rows :][: self._micro_rows]

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started
