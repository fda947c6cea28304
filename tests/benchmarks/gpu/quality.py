"""The default method on four simulated devices, against central AdamW, both on the card."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from barnraise.coordination.memory import Load
from barnraise.simulation import running
from barnraise.simulation.attacks import Trouble
from barnraise.simulation.scenario import Scenario
from barnraise.training.bfloat16 import has_fast_bfloat16
from barnraise.training.engine import Engine
from tests.benchmarks.gpu import models
from tests.benchmarks.gpu.rig import Bench

DEVICES, STEPS = 4, 600
RATES = (0.5, 1, 2, 4)
"""Central's, over the default rate."""
_BYTES_A_TRIAL = 6 * 2**30


def held_out_loss(kind, text, folder, central_rate):
    bench, scenario = Bench(kind, text, folder), Scenario([1] * DEVICES)
    model, steps = (models.TINY, 12) if bench.is_twin else (models.THIRTY_MILLION, STEPS)
    torch.set_num_threads(1 if central_rate else 4)
    recipe = bench.recipe(model, "bytes", tokens=DEVICES * steps * model.batch * model.context)
    with running.prepared(recipe) as learner:
        plan, mixed = learner.plan, has_fast_bfloat16(torch.device(kind))
        fit = Load.of(plan).fit_into(_BYTES_A_TRIAL, on_card=True)
        learner.engine = Engine(learner.model.to(kind), fit)
        if central_rate:
            learner.engine.mixed_precision = mixed
            plan = plan.model_copy(update={"learning_rate": central_rate * plan.learning_rate})
            return running.simulate_centrally(learner, plan, scenario, bool)
        learner.in_bfloat16 = set(map(str, range(DEVICES))) if mixed else set()
        return running.simulate(
            learner, running.fleet_for(learner, plan, scenario, bool, Trouble())
        )


def measure(bench):
    trial = partial(held_out_loss, bench.kind, bench.text, bench.folder)
    if bench.is_twin:
        ours, *central = map(trial, [None, *RATES])
    else:
        at_once = max(bench.backend.mem_get_info()[0] // _BYTES_A_TRIAL, 1)
        with ProcessPoolExecutor(at_once, multiprocessing.get_context("spawn")) as pool:
            ours, *central = pool.map(trial, [None, *RATES])
    losses = {rate: found.loss for rate, found in zip(RATES, central, strict=True)}
    return {
        "quality_parameters": ours.parameters,
        "loss_default": round(ours.loss, 4),
        **{f"loss_central_{rate}x": round(loss, 4) for rate, loss in losses.items()},
        "gap_30m": round(ours.loss / min(losses.values()) - 1, 4),
        "traffic_reduction": round(ours.traffic_reduction),
    }
