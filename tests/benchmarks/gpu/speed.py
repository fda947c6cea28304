"""Tokens a second of the agent's training process, beside a plain `transformers` loop."""

from itertools import islice

import torch
from transformers import AutoModelForCausalLM

from barnraise.coordination.settings import MAX_MEAN_STEPS
from barnraise.models.building import library_config
from barnraise.training.bfloat16 import has_fast_bfloat16
from tests.benchmarks.gpu import models
from tests.benchmarks.gpu.rig import Agent, Run

_WARM_UP_STEPS = 3


def bare_steps(run):
    """Mixed precision, fused AdamW and clipping, as the library's own `Trainer` has them."""
    kind, batch = run.bench.kind, run.plan.batch
    with torch.device(kind):
        model = AutoModelForCausalLM.from_config(library_config(run.plan.architecture))
    optimiser = torch.optim.AdamW(model.parameters(), run.plan.learning_rate, fused=True)
    mixed = has_fast_bfloat16(torch.device(kind))
    for rows in torch.from_numpy(run.rows[:, :-1]).split(batch):
        rows = rows.to(kind)
        with torch.autocast(kind, torch.bfloat16, enabled=mixed):
            loss = model(input_ids=rows, labels=rows, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        yield


def bare_speed(run, steps):
    loop = bare_steps(run)
    list(islice(loop, _WARM_UP_STEPS))
    return steps * run.plan.step_tokens / run.bench.seconds(lambda: list(islice(loop, steps)))


def compare(bench, model, lease_steps):
    """The agent's time is of a whole lease: its steps, its update, a patch and the new hash."""
    run, few_steps = Run(bench, model), max(lease_steps // 5, 1)
    bare = bare_speed(run, few_steps)
    bench.backend.empty_cache()
    with Agent(bench) as agent:
        loading = bench.seconds(lambda: agent.move_on(run, "checkpoint", run.weights))
        agent.do_lease(run.lease(_WARM_UP_STEPS))
        _, untuned = agent.do_lease(run.lease(few_steps))
        tuning = bench.seconds(lambda: agent.tune(run.lease(1), compiling=not bench.is_twin))
        done = []
        training = bench.seconds(lambda: done.extend(agent.do_lease(run.lease(lease_steps))))
        update, tuned = done
        patching = bench.seconds(lambda: agent.move_on(run, "patch", update))
    speed = lease_steps * run.plan.step_tokens / (training + patching)
    return {
        "bare_tokens_per_second": round(bare),
        "agent_tokens_per_second": round(speed),
        "agent_vs_bare": round(speed / bare, 2),
        "steps_vs_bare": round(lease_steps * run.plan.step_tokens / tuned.seconds / bare, 2),
        "untuned_vs_bare": round(few_steps * run.plan.step_tokens / untuned.seconds / bare, 2),
        "loading_seconds": round(loading, 1),
        "tuning_seconds": round(tuning, 1),
        "encoding_seconds": round(training - tuned.seconds, 2),
        "patching_seconds": round(patching, 2),
    }


def measure(bench):
    sizes = {"124m": models.HUNDRED_MILLION, "1b": models.BILLION}
    figures = {}
    for name, model in ({"tiny": models.TINY} if bench.is_twin else sizes).items():
        try:
            found = compare(bench, model, 5 if bench.is_twin else MAX_MEAN_STEPS)
        except torch.OutOfMemoryError:
            found = {"bare_tokens_per_second": "the plain loop does not fit this card"}
        figures |= {f"{key}_{name}": value for key, value in found.items()}
    ratios = [value for key, value in figures.items() if key.startswith("agent_vs_bare")]
    return figures | {"agent_vs_bare": min(ratios, default=None)}
