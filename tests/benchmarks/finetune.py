"""A LoRA fine-tune through the real site with two agents, against central training."""

import json
import time
from contextlib import closing, contextmanager

import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from barnraise.data.duplicates import Seen, fingerprint
from barnraise.data.reading import read_records
from barnraise.data.recipes import read_recipe
from barnraise.data.records import Source
from barnraise.simulation import running
from barnraise.simulation.attacks import Trouble
from barnraise.simulation.scenario import Scenario
from tests.benchmarks import plain, report
from tests.e2e.processes import Site
from tests.samples import as_toml

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OTHER_MODEL = "distilbert/distilgpt2"
TOKENS = 40_000
AGENTS = 2
FLEET = Scenario([1] * AGENTS)
CENTRAL_RATES = (7e-4, 1.4e-3, 2.8e-3)


def write_recipe(model, data, path, **training):
    table = {
        "model": {"pretrained": model, "lora": True},
        "data": {"files": [str(data.absolute())]},
        "training": {"tokens": TOKENS, **training},
        "trust": {"access": "open"},
    }
    path.write_text(as_toml(table))
    return path


@contextmanager
def learner_for(model, data, scratch, **training):
    recipe = read_recipe(write_recipe(model, data, scratch / "simulated.toml", **training))
    with running.prepared(recipe) as learner:
        yield learner


def central_loss(model, data, scratch, rate):
    def train():
        with learner_for(model, data, scratch, learning_rate=rate) as learner:
            learner.check = lambda: 0  # Only the end is of interest.
            return running.simulate_centrally(learner, learner.plan, FLEET, lambda _: None).loss

    return report.kept(f"finetune-central-{model.split('/')[1]}-{data.stem}-{TOKENS}-{rate}", train)


def best_central_loss(model, data, scratch):
    """Goes on past either end of the rates for as long as the best one lies there."""
    losses = {rate: central_loss(model, data, scratch, rate) for rate in CENTRAL_RATES}
    while (best := min(losses, key=losses.get)) in (min(losses), max(losses)):
        rate = best * (2 if best == max(losses) else 0.5)
        losses[rate] = central_loss(model, data, scratch, rate)
    return losses[best]


def unseen(workloads, scratch):
    """A simulated run, with audits, of a model and data that no default was chosen on."""
    data = workloads.parent / "data" / "rasbt-instruction-data.json"

    def train():
        with learner_for(OTHER_MODEL, data, scratch) as learner:
            fleet = running.fleet_for(learner, learner.plan, FLEET, lambda _: None, Trouble())
            return running.simulate(learner, fleet).loss

    loss = report.kept_for_this_code("finetune-unseen", train)
    central = best_central_loss(OTHER_MODEL, data, scratch)
    return {
        "loss_unseen": round(loss, 4),
        "loss_unseen_central": round(central, 4),
        "gap_unseen": round(loss / central - 1, 4),
    }


def real_run(data, scratch):
    """With every default, audits among them. Returns the run, its first loss, and its seconds."""
    with closing(Site(scratch)) as site:
        client = site.start().client()
        for number in range(AGENTS):
            site.agent(site.link(f"volunteer{number}"))
        started = time.monotonic()
        *_, run = client.watch(client.submit(write_recipe(MODEL, data, scratch / "real.toml")).id)
        assert run.state == "finished", run.status
        seconds = time.monotonic() - started
        client.export(run.id, scratch / "out")
        return run, client.versions(run.id)[0].held_out_loss, seconds


def held_out_chats(data, share):
    chats = list(read_records(Source(data.name, data)))
    with Seen() as seen:
        for chat in chats:
            seen.add(fingerprint(chat))
        highest = seen.quantile(share)
    return [chat.turns for chat in chats if fingerprint(chat) <= highest]


def measure(workloads, scratch):
    data = workloads.parent / "data" / "gsm8k-test.jsonl"
    central = best_central_loss(MODEL, data, scratch)
    run, before, seconds = real_run(data, scratch)
    out, chats = scratch / "out", held_out_chats(data, run.plan.held_out)
    tokenizer = AutoTokenizer.from_pretrained(out)
    merged = AutoModelForCausalLM.from_pretrained(out)
    adapted = AutoPeftModelForCausalLM.from_pretrained(out / "adapter", dtype=torch.float32)
    assert json.loads((out / "manifest.json").read_text())["version"] == run.version
    return {
        "loss_before": round(before, 4),
        "loss_after": round(run.evaluation.loss, 4),
        "loss_central": round(central, 4),
        "gap": round(run.evaluation.loss / central - 1, 4),
        "loss_in_transformers": round(plain.answer_loss(merged, tokenizer, chats), 4),
        "loss_in_peft": round(plain.answer_loss(adapted, tokenizer, chats), 4),
        "rounds": run.version,
        "minutes": round(seconds / 60, 1),
    } | unseen(workloads, scratch)


if __name__ == "__main__":
    report.main(measure)
