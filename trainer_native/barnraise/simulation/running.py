"""A whole simulation, from text files to findings and a model."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from barnraise.data.corpus import Source, build_corpus
from barnraise.data.shards import read_shard
from barnraise.models.export import companion_files
from barnraise.models.weights import dump_tensors, load_into
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.plan import Plan
from barnraise.simulation.central import GRADIENT_BYTES, train_centrally
from barnraise.simulation.fleet import Fleet
from barnraise.simulation.real_learner import RealLearner
from barnraise.simulation.scenario import Findings, Point, Scenario
from barnraise.training.evaluating import mean_loss


def simulate(
    files: Sequence[Path],
    plan: Plan,
    method: str,
    scenario: Scenario,
    on_point: Callable[[Point], None],
    out: Path | None = None,
) -> Findings:
    with TemporaryDirectory(prefix="barnraise-") as folder:
        corpus = build_corpus([Source(name=str(f), path=f) for f in files], plan, Path(folder))
        learner = RealLearner(plan, corpus)
        if method == "central":
            usage = train_centrally(plan, scenario, learner, on_point)
        else:
            usage = Fleet(plan, scenario, learner, on_point).run()
        load_into(learner.model, learner.weights)
        loss = mean_loss(learner.model, (read_shard(file.path) for file in corpus.held_out))
        if not math.isfinite(loss):
            raise BarnraiseError("The run diverged. Lower training.learning_rate.")
        if out:
            published = companion_files(learner.model, corpus.tokenizer.read_bytes())
            published["model.safetensors"] = dump_tensors(learner.weights)
            for name, content in published.items():
                (out / name).write_bytes(content)

    gradients = 2 * GRADIENT_BYTES * plan.architecture.parameters * usage.steps
    return Findings(
        method=method,
        devices=len(scenario.speeds),
        parameters=plan.architecture.parameters,
        loss=loss,
        tokens=usage.tokens,
        rounds=usage.rounds,
        seconds=usage.seconds,
        bytes_up=round(usage.bytes_up),
        bytes_down=round(usage.bytes_down),
        traffic_reduction=gradients / (usage.bytes_up + usage.bytes_down),
        useful_compute=usage.useful_compute,
    )
