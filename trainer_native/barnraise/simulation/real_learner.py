"""The training and merging that agents and the site do, in one process."""

import copy
from collections.abc import Sequence

from barnraise.codecs.frame import frame_size, shapes_of
from barnraise.coordination.memory import rows_at_once
from barnraise.coordination.schedule import Shard
from barnraise.coordination.versions import objection_to
from barnraise.data.corpus import Corpus
from barnraise.data.shards import Rows, read_ranges, read_shard
from barnraise.models.building import build_model, hidden_matrices
from barnraise.models.weights import load_into, weights_of
from barnraise.protocol.messages import Blob
from barnraise.protocol.methods import PATCH_CODEC, UPDATE_CODEC
from barnraise.protocol.plan import Plan
from barnraise.protocol.work import DataRange, Lease
from barnraise.training.evaluating import check_sample, mean_loss
from barnraise.training.lease import do_lease
from barnraise.training.merging import MergeState, merge


class RealLearner:
    def __init__(self, plan: Plan, corpus: Corpus) -> None:
        self._plan = plan
        self._paths = {f"{number:064x}": file.path for number, file in enumerate(corpus.training)}
        self.shards: Sequence[Shard] = [
            Shard(Blob(hash=name, size=0), file.rows)
            for name, file in zip(self._paths, corpus.training, strict=True)
        ]
        self.at_once = rows_at_once(plan.architecture, plan.context)
        self.model = build_model(plan.architecture, plan.seed)
        self.weights = weights_of(self.model)
        self._state = MergeState.zero(self.weights)
        self.update_bytes = frame_size(shapes_of(self.weights), UPDATE_CODEC)
        self.patch_bytes = frame_size(shapes_of(self.weights), PATCH_CODEC)
        self._check_rows = check_sample(read_shard(corpus.held_out[0].path))
        self.check_loss = self._untrained_loss = self.check()

    def rows(self, ranges: Sequence[DataRange]) -> Rows:
        return read_ranges(ranges, self._paths.__getitem__)

    def check(self) -> float:
        """The loss of `model`, as it is now, on the fixed sample."""
        return mean_loss(self.model, [self._check_rows])

    def train(self, lease: Lease, steps: int) -> bytes:
        rows = self.rows(lease.data)
        outcome = do_lease(self.model, self.weights, rows, lease, self.at_once, lambda n: n < steps)
        return outcome.update

    def merge(self, updates: Sequence[tuple[bytes, float]]) -> str | None:
        weights, state = copy.deepcopy((self.weights, self._state))
        merge(weights, state, updates, hidden_matrices(self.model), self._plan.method)
        load_into(self.model, weights)
        loss = self.check()
        if objection := objection_to(loss, self._untrained_loss):
            return objection
        self.weights, self._state, self.check_loss = weights, state, loss
        return None
