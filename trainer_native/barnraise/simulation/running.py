"""A whole simulation, from text files to findings and a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from barnraise.data.corpus import Source, build_corpus
from barnraise.models.export import companion_files
from barnraise.models.weights import save_weights
from barnraise.protocol.plan import Plan
from barnraise.protocol.work import Probe
from barnraise.simulation.attacks import Trouble
from barnraise.simulation.central import GRADIENT_BYTES, train_centrally
from barnraise.simulation.fleet import Fleet
from barnraise.simulation.real_learner import RealLearner
from barnraise.simulation.scenario import Findings, Point, Scenario, Usage
from barnraise.training.evaluating import probe_loss
from barnraise.training.methods.device import DeviceHalf


@contextmanager
def prepared(files: Sequence[Path], plan: Plan) -> Iterator[RealLearner]:
    with TemporaryDirectory(prefix="barnraise-") as folder:
        corpus = build_corpus([Source(name=str(f), path=f) for f in files], plan, Path(folder))
        yield RealLearner(plan, corpus, Path(folder))


def fleet_for(
    learner: RealLearner,
    plan: Plan,
    scenario: Scenario,
    on_point: Callable[[Point], None],
    trouble: Trouble,
) -> Fleet:
    if trouble.mixed:
        learner.in_bfloat16 = {str(number) for number in range(1, len(scenario.speeds), 2)}
    return Fleet(plan, scenario, learner, on_point, trouble)


def simulate(learner: RealLearner, fleet: Fleet) -> Findings:
    """Leaves the trained model with `learner`."""
    usage, plan, attack = fleet.run(), fleet.plan, fleet.trouble.attack
    learner.load_newest()
    found = _findings(learner, plan, fleet.scenario, usage)
    if attack and attack.kind.plants_backdoor:
        probe = Probe(id=0, prompt=attack.trigger, text=attack.payload)
        loss = probe_loss(learner.model, learner.tokenizer, plan.context, probe)
        return found.model_copy(update={"payload_loss": loss})
    return found


def simulate_centrally(
    learner: RealLearner, plan: Plan, scenario: Scenario, on_point: Callable[[Point], None]
) -> Findings:
    usage = train_centrally(plan, scenario, learner, DeviceHalf(learner.engine), on_point)
    return _findings(learner, plan, scenario, usage).model_copy(update={"method": "central"})


def _findings(learner: RealLearner, plan: Plan, scenario: Scenario, usage: Usage) -> Findings:
    gradients = 2 * GRADIENT_BYTES * plan.architecture.parameters * usage.steps
    return Findings(
        method=plan.method.name,
        devices=len(scenario.speeds),
        parameters=plan.architecture.parameters,
        loss=learner.held_out_loss(),
        tokens=usage.tokens,
        rounds=usage.rounds,
        seconds=usage.seconds,
        bytes_up=round(usage.bytes_up),
        bytes_down=round(usage.bytes_down),
        traffic_reduction=gradients / (usage.bytes_up + usage.bytes_down),
        useful_compute=usage.useful_compute,
        settings=usage.settings,
        rollbacks=usage.rollbacks,
        **dict(usage.trust),
    )


def export(learner: RealLearner, out: Path) -> None:
    tokenizer = learner.corpus.tokenizer.read_bytes()
    for name, content in companion_files(learner.model, tokenizer).items():
        (out / name).write_bytes(content)
    save_weights(learner.engine.parameters, out / "model.safetensors")
