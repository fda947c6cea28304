"""This module serves a stage, and the cached experts that take its place in turn.

Only the training process may import it.
"""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from barnraise.agent import orders
from barnraise.agent.training.hardware import release_memory
from barnraise.agent.training.stage_loading import load_stage, time_a_pass
from barnraise.coordination.stage_memory import StageLoad
from barnraise.models.tensor_files import TensorFile
from barnraise.pipeline.post import Post
from barnraise.pipeline.serving import BrokenChainError, Host
from barnraise.protocol.messages import Blob
from barnraise.protocol.work import Hardware, RunBrief

_TOKENS_SECONDS = 0.1


@dataclass(frozen=True)
class _Model:
    load: StageLoad
    base: Path | None
    weights: Path


class Answerer:
    """An answerer writes answers, and has one model in memory at a time."""

    def __init__(self, order: orders.TakeStage, hardware: Hardware, post: Post) -> None:
        self._order, self._hardware, self._post = order, hardware, post
        run, pieces = order.posting.run, order.posting.pieces
        assert pieces
        assert pieces.checkpoint
        self._own = self._loaded = self._model(run, pieces.base, pieces.checkpoint)
        self._host = self._host_of(self._own)
        self.operations_per_second = time_a_pass(self._host.stage, self._own.load)

    def close(self) -> None:
        self._host.close()

    def write(self, order: orders.Write, report: Callable[[orders.Progress], bool]) -> int:
        """Write the chain's answer, report its tokens in batches, and return their number."""
        if cached_expert := order.cached_expert:
            self._switch_to(
                self._model(
                    cached_expert.run, cached_expert.run.blueprint.base, cached_expert.weights
                )
            )
        else:
            self._switch_to(self._own)
        first, report_at, fresh = len(order.chain.tokens), 0.0, list[int]()
        with suppress(BrokenChainError), closing(self._host.write(order.chain)) as tokens:
            for token in tokens:
                fresh.append(token)
                if (now := time.monotonic()) >= report_at:
                    wanted = report(orders.Progress(steps=first, tokens=fresh))
                    first, fresh = first + len(fresh), []
                    # A site that is slow to answer gets longer batches.
                    report_at = time.monotonic() + max(
                        _TOKENS_SECONDS, 4 * (time.monotonic() - now)
                    )
                    if not wanted:
                        break
        if fresh:
            report(orders.Progress(steps=first, tokens=fresh))
        return first + len(fresh) - len(order.chain.tokens)

    def _switch_to(self, model: _Model) -> None:
        """Load this model. Between experts of one shape, only the trained weights are read."""
        before, self._loaded = self._loaded, model
        if (model.load.blueprint, model.load.window) != (before.load.blueprint, before.load.window):
            self.close()
            del self._host
            release_memory()
            self._host = self._host_of(model)
        elif model.weights != before.weights:
            self._host.stage.engine.load(TensorFile(model.weights))

    def _host_of(self, model: _Model) -> Host:
        posting = self._order.posting
        stage = load_stage(model.load, posting.span, model.base, model.weights, self._hardware)
        return Host(stage, posting.device, self._post, model.load.window)

    def _model(self, run: RunBrief, base: Blob | None, weights: Blob) -> _Model:
        load, locate = StageLoad(run.blueprint, run.context), self._order.blobs.joinpath
        return _Model(load, locate(base.hash) if base else None, locate(weights.hash))
