"""Two real training processes do what one does, as replicas and under FSDP."""

import itertools
import json
import os
import signal
import sys
from contextlib import closing
from dataclasses import asdict, replace

import numpy as np
import psutil
import pytest
import torch

from barnraise.agent import orders
from barnraise.agent.errors import TrainerError
from barnraise.agent.folders import Slot
from barnraise.agent.group import leader
from barnraise.agent.group.forming import gather_here
from barnraise.agent.limits.rations import Capacity
from barnraise.agent.machine.units import processor
from barnraise.agent.training.replica import Replica
from barnraise.codecs.frame import shapes_of
from barnraise.coordination.memory import Fit
from barnraise.data.shards import FIRST, MUTED, write_shard
from barnraise.data.tokenizing import train_bpe
from barnraise.models.assembling import assemble
from barnraise.models.building import build_model
from barnraise.models.four_bit import pack_base
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import save_weights, weights_hash, weights_of
from barnraise.protocol import work
from barnraise.protocol.architectures import Vit
from barnraise.protocol.blueprint import Blueprint, Lora
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.methods import METHODS
from barnraise.training.engine import Engine
from barnraise.training.replaying import distance_between
from tests.models.test_models import architecture
from tests.samples import CONTEXT, TINY_MODEL, prose
from tests.training.rig import RATE, always, lease_of, rows

TOLERANCE = 0.002
"""An audit's is never under 0.15."""
SETUP = orders.Setup(device="cpu", threads=1)
SIZES = TINY_MODEL | {"num_hidden_layers": 2, "intermediate_size": 63, "vocab_size": 260}
TIED = architecture(SIZES | {"tie_word_embeddings": True})
UNTIED = architecture(SIZES | {"tie_word_embeddings": False})
VIT = Vit(**TINY_MODEL, model_type="vit", image_size=16, patch_size=8, num_labels=3)
_RUNS = itertools.count()


class Pair(leader.GroupTrainer):
    def _command(self, setup):
        words = [
            "tests.training.forced_fit",
            self.log.with_name("fit"),
            super()._command(setup)[-1],
        ]
        return [sys.executable, "-m", *words]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("NCCL_SOCKET_IFNAME", "lo")
        patch.setattr(leader, "PATIENCE_SECONDS", 90)
        with closing(gather_here([(processor(), Slot(folder))] * 2, Capacity.here(2, 1))) as group:
            trainer = Pair(folder / "leader.log", group, lambda hello: SETUP)
            yield trainer
            trainer.stop()


class Trial:
    """One run, in the pair and in one process with the plainest fit."""

    def __init__(self, pair, folder, fit, model=TIED, method="default", **frozen):
        self.pair, self.folder, self.method = pair, folder, method
        pair.log.with_name("fit").write_text(json.dumps(asdict(fit)))
        base = self._base(model, frozen) if frozen else None
        blueprint = Blueprint(architecture=model, base=base, **frozen)
        names = {"name": "run", "project": "a/b", "progress": 0}
        run = work.RunBrief(
            id=next(_RUNS), blueprint=blueprint, context=CONTEXT, method=method, **names
        )
        torch.manual_seed(0)
        weights = weights_of(assemble(blueprint, folder.joinpath))
        weights = {name: w + 0.02 * torch.randn_like(w) for name, w in weights.items()}
        self.run, self.shapes = run, shapes_of(weights)
        self.weights = self.blob(lambda path: save_weights(weights, path))
        self.version = work.VersionName(number=0, hash=weights_hash(weights))
        self.shard = self.blob(lambda path: write_shard(path, _rows(model)))

        def plain(*_):
            return Engine(assemble(blueprint, folder.joinpath), Fit(8))

        self.alone = Replica(run, processor().hardware, folder, plain)
        if not pair.setup:
            pair.start(SETUP)
        hop = work.Hop(kind="checkpoint", blob=self.weights, version=self.version)
        follow = orders.Follow(run=run, route=[hop], blobs=folder)
        assert pair.follow(follow) == self.alone.follow(follow) == self.version.hash

    def _base(self, model, frozen):
        base = self.blob(lambda path: save_weights(weights_of(build_model(model, 5)), path))
        if "lora" not in frozen or frozen["lora"].base_bits != 4:
            return base
        whole = TensorFile(self.folder / base.hash)
        return self.blob(lambda path: pack_base(whole, model.linears, False, path))

    def blob(self, write):
        write(path := self.folder / "new")
        path.rename(self.folder / (blob := blob_of(path)).hash)
        return blob

    def stretch(self, steps, batch, seed=0):
        data = [work.DataRange(shard=self.shard, seed=seed, first=0, count=steps * batch)]
        return work.Stretch(start=self.version, data=data, rates=[RATE] * steps)

    def lease(self, batch=5, **terms):
        # With this epsilon the step follows the gradient's size, so a wrong divisor or norm shows.
        optimiser = METHODS[self.method].optimiser.model_copy(update={"epsilon": 0.01})
        terms = {"batch": batch, "optimiser": optimiser, "seconds": 1e6} | terms
        return lease_of(self.method, **dict(self.stretch(3, batch)), **terms)

    def trains_alike(self, lease, carry_on=always, tolerance=TOLERANCE):
        paths = self.folder / "ours", self.folder / "theirs"
        first, second = (orders.Train(lease=lease, blobs=self.folder, update=p) for p in paths)
        ours, theirs = self.pair.train(first, carry_on), self.alone.train(second, carry_on)
        assert (ours.steps, ours.loss) == (theirs.steps, pytest.approx(theirs.loss, tolerance))
        assert distance_between(*paths, self.shapes).whole < tolerance
        return ours

    def inspection(self, task, **more):
        result = self.folder / "replay"
        return orders.RunInspection(
            run=self.run, task=task, blobs=self.folder, result=result, **more
        )


def _rows(model):
    if model is VIT:
        pictures = np.random.default_rng(0).integers(0, 256, (24, 2 + 16 * 16 * 3), np.uint8)
        pictures[:, :2] = 0
        return pictures
    text = rows(0, 6)
    text[::2, :25] |= MUTED
    text[1::4] |= MUTED
    text[::3, 12] |= FIRST | MUTED
    return text


both_ways = pytest.mark.parametrize("sharded", [False, True], ids=["replicas", "fsdp"])


@both_ways
@pytest.mark.parametrize(
    ("fit", "terms"),
    [
        (Fit(8), {}),
        (Fit(2, checkpointing=True), {"model": UNTIED}),
        (Fit(1), {"frozen_layers": 1}),
        (Fit(1, checkpointing=True), {"lora": Lora(rank=1), "token_rows": [32, 101]}),
        (Fit(2), {"lora": Lora(rank=3, base_bits=4), "model": UNTIED, "token_rows": [32]}),
        (Fit(2), {"model": VIT}),
        (Fit(2), {"method": "diloco"}),
    ],
    ids=["tied", "checkpointing", "frozen", "lora", "four bits", "pictures", "lasting optimiser"],
)
def test_two_processes_give_the_update_of_one(pair, tmp_path, sharded, fit, terms):
    trial = Trial(pair, tmp_path, replace(fit, sharded=sharded), **terms)
    lease = trial.lease(batch=5)
    for clip in (0.05, 1e6):
        optimiser = lease.optimiser.model_copy(update={"gradient_clip": clip})
        trial.trains_alike(lease.model_copy(update={"optimiser": optimiser}))
    trial.trains_alike(trial.lease(batch=1))


@both_ways
def test_evaluations_head_starts_early_stops_and_replays(pair, tmp_path, sharded):
    trial = Trial(pair, tmp_path, Fit(2, sharded=sharded))
    tokenizer = trial.blob(lambda path: train_bpe([prose()], 260).save(str(path)))
    writing = work.Writing(tokenizer=tokenizer, prompts=[[70]], stops=[], temperature=1, tokens=6)
    probes = [work.Probe(id=1, prompt="The", text=" farmer")]
    task = work.Appraisal(
        weights=trial.weights, writing=writing, shards=[trial.shard], probes=probes
    )
    ours, theirs = (
        who.run_inspection(trial.inspection(task), always) for who in (pair, trial.alone)
    )
    assert ours.measures.loss == pytest.approx(theirs.measures.loss)
    assert ours.measures.probes == pytest.approx(theirs.measures.probes)
    assert ours.measures.samples == theirs.measures.samples != [""]

    head = trial.stretch(2, 5, seed=1)
    ahead = orders.RunAhead(lease=trial.lease(next_head_start=head), blobs=tmp_path)
    assert pair.train(ahead, always).steps == trial.alone.run_ahead(ahead, always).steps == 2
    lease = trial.lease(head_start=head)
    assert trial.trains_alike(lease, lambda steps: False).steps == 1

    def replayed(arithmetic):
        starts = [work.Sum(version=trial.version)]
        task = work.Replay(lease=lease.as_done(1), starts=starts, arithmetic=arithmetic)
        return pair.run_inspection(
            trial.inspection(task, compare_with=tmp_path / "theirs"), always
        ).distance

    assert replayed("exact") < TOLERANCE < replayed("rough") < 0.15


@pytest.mark.parametrize("method", ["streaming", "sparseloco", "demo"])
def test_replicas_keep_a_methods_private_state(pair, tmp_path, method):
    trial = Trial(pair, tmp_path, Fit(2), method=method)
    for batch in (5, 3):
        trial.trains_alike(trial.lease(batch))


def test_a_rank_that_hangs_is_given_up_and_every_process_ends(pair, tmp_path, monkeypatch):
    pair.stop()
    monkeypatch.setattr(leader, "PATIENCE_SECONDS", 10)
    trial = Trial(pair, tmp_path, Fit(2, sharded=True))
    ranks = [p for p in psutil.Process().children() if '"place":{' in "".join(p.cmdline())]
    [member] = [process.pid for process in ranks if process.pid != pair.pid]
    os.kill(member, signal.SIGSTOP)
    with pytest.raises(TrainerError, match="hung"):
        trial.trains_alike(trial.lease())
    assert not any(process.is_running() for process in ranks)
