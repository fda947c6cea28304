"""The training and merging that agents and the site do, in one process."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import psutil

from barnraise.coordination.divergence import RECENT_VERSIONS
from barnraise.coordination.memory import Load
from barnraise.coordination.schedule import Shard
from barnraise.data.corpus import Corpus
from barnraise.data.shards import Rows, read_ranges, read_shard
from barnraise.models.building import build_model, hidden_matrices
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import load_into, save_weights, weights_of
from barnraise.protocol.messages import Blob
from barnraise.protocol.plan import Plan
from barnraise.protocol.settings import OuterStep
from barnraise.protocol.work import DataRange, Lease
from barnraise.simulation.learner import Result, Update
from barnraise.training.engine import Engine
from barnraise.training.evaluating import check_sample, mean_loss
from barnraise.training.lease import do_head_start, do_lease
from barnraise.training.merging import VersionFiles, merge
from barnraise.training.methods import HALVES
from barnraise.training.methods.device import DeviceHalf


class RealLearner:
    def __init__(self, plan: Plan, corpus: Corpus, folder: Path) -> None:
        """Recent versions are kept in `folder`."""
        self._plan, self.corpus, self._folder = plan, corpus, folder
        self._paths = {f"{number:064x}": file.path for number, file in enumerate(corpus.training)}
        self.shards: Sequence[Shard] = [
            Shard(Blob(hash=name, size=0), file.rows)
            for name, file in zip(self._paths, corpus.training, strict=True)
        ]
        self._fit = Load.of(plan).fit_into(psutil.virtual_memory().total, on_card=False)
        self.model = build_model(plan.architecture, plan.seed)
        """After a merge, the newest version."""
        self.engine = Engine(self.model, self._fit)
        self._devices: dict[str, DeviceHalf] = {}
        self._weights = weights_of(self.model)
        self._versions = {0: VersionFiles(folder / "weights-0")}
        save_weights(self._weights, self._versions[0].weights)
        self._check_rows = check_sample(read_shard(corpus.held_out[0].path))
        self.untrained_loss = self.check()

    def rows(self, ranges: Sequence[DataRange]) -> Rows:
        return read_ranges(ranges, self._paths.__getitem__)

    def check(self) -> float:
        """The loss of `model`, as it is now, on the fixed sample."""
        return mean_loss(self.model, [self._check_rows])

    def held_out_loss(self) -> float:
        return mean_loss(self.model, (read_shard(file.path) for file in self.corpus.held_out))

    def train(self, device: str, lease: Lease, steps: int) -> Update:
        half = self._half_of(device)
        if head := lease.head_start:
            older = dict(TensorFile(self._versions[head.start.number].weights))
            do_head_start(half, older, self.rows(head.data), head, lease, lambda done: True)
        rows = self.rows(lease.data)
        frame, _ = do_lease(half, self._weights, rows, lease, lambda done: done < steps)
        return Update(len(frame), frame)

    def merge(
        self, number: int, updates: Sequence[tuple[Update, float]], step: OuterStep
    ) -> Result:
        paths = [self._folder / f"update-{place}" for place in range(len(updates))]
        for path, (update, _) in zip(paths, updates, strict=True):
            path.write_bytes(update.frame)
        shares = [(path, share) for path, (_, share) in zip(paths, updates, strict=True)]
        result = VersionFiles(self._folder / f"weights-{number}", self._folder / f"state-{number}")
        patch = merge(self._versions[number - 1], shares, step, hidden_matrices(self.model), result)
        self._make_newest(number, result)
        if stale := self._versions.pop(number - RECENT_VERSIONS - 1, None):
            paths += filter(None, [stale.weights, stale.state])
        for path in paths:  # Writing over a file would make some file systems wait for the disk.
            path.unlink()
        return Result(self.check(), len(patch))

    def roll_back(self, number: int, to: int) -> None:
        diverged = self._versions[number]
        assert diverged.state
        diverged.state.unlink()
        shutil.copyfile(self._versions[to].weights, diverged.weights)
        self._make_newest(number, VersionFiles(diverged.weights))

    def _make_newest(self, number: int, files: VersionFiles) -> None:
        self._versions[number], self._weights = files, dict(TensorFile(files.weights))
        load_into(self.model, self._weights)

    def _half_of(self, device: str) -> DeviceHalf:
        """Under a pure method one model serves for all devices."""
        make = HALVES[self._plan.method.name].Device
        if self._plan.traits.pure:
            return make(self.engine)
        if device not in self._devices:
            self._devices[device] = make(Engine(build_model(self._plan.architecture), self._fit))
        return self._devices[device]
