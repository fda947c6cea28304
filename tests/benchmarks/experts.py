"""Paths against a dense model, and the router of a tree. docs/benchmarks.md gives the method.

EXPERTS_PARTS names some of the parts, with commas.
"""

import os
import time
import tomllib
from contextlib import closing
from statistics import median

import numpy as np

from barnraise.data.clustering import features_in
from barnraise.data.recipes import read_recipe
from barnraise.data.routing import Router, as_a_base, past_the_prefix, profile_of
from barnraise.data.shards import read_shard
from barnraise.models.local import prepare_locally
from barnraise.routed import RoutedModel
from barnraise.simulation import running
from barnraise.simulation.attacks import Trouble
from barnraise.simulation.scenario import Scenario
from barnraise.training.evaluating import mean_loss
from tests.benchmarks import report
from tests.e2e.processes import Site, wait_for
from tests.samples import as_toml

SUBJECTS = {
    "tinyshakespeare.txt": {},
    "kjv.txt": {},
    "wikitext2-valid.txt": {},
    "gsm8k-test.jsonl": {"text": "{{ question }}\n{{ answer }}"},
}
DEVICES, PREFIX, PROMPT_TOKENS, MANY_EXPERTS = 4, 32, 64, 1_000
PATHS = {"paths": {"levels": [2, 2], "prefix": PREFIX}}
UNAUDITED, SCENARIO = {"trust": {"audits": False}}, Scenario([1] * DEVICES)
DENSE_SHARE = 0.4
_REAL_TOKENS = 2**20


def recipe_for(workloads, scratch, subjects=SUBJECTS, **tables):
    """The model and the budget of `long`, in rows twice as long and half as many."""
    table = tomllib.loads((workloads / "long.toml").read_text())
    data = workloads.resolve().parent / "data"
    files = [{"path": str(data / name), **SUBJECTS[name]} for name in subjects]
    table["data"] |= {"files": files, "context": 128}
    table["training"]["batch"] = 4
    table["trust"] = {"access": "open"}
    table |= {name: table.get(name, {}) | keys for name, keys in tables.items()}
    if start := table["model"].get("pretrained"):
        table["model"] = {"pretrained": start}
        del table["data"]["tokenizer"]
    (path := scratch / "experts.toml").write_text(as_toml(table))
    return path


def train_paths(recipe):
    with running.prepared(read_recipe(recipe)) as learner:
        return round(running.simulate_paths(learner, SCENARIO, lambda _: None).loss, 4)


def train_dense(recipe, out):
    with running.prepared(read_recipe(recipe)) as learner:
        fleet = running.fleet_for(learner, learner.plan, SCENARIO, lambda _: None, Trouble())
        running.simulate(learner, fleet)
        running.export(learner, out)
        rows = (past_the_prefix(read_shard(f.path), PREFIX) for f in learner.corpus.held_out)
        return round(mean_loss(learner.model, rows), 4)


def dense(workloads, scratch):
    return {"dense_loss": train_dense(recipe_for(workloads, scratch, **UNAUDITED), scratch)}


def paths(workloads, scratch):
    """They start from a dense model, whose tokens come out of the same budget."""
    budget = read_recipe(recipe_for(workloads, scratch)).training
    first, start = round(DENSE_SHARE * budget.tokens), scratch / "start"
    start.mkdir()
    train_dense(recipe_for(workloads, scratch, training={"tokens": first}, **UNAUDITED), start)
    rest = {"tokens": budget.tokens - first, "learning_rate": budget.learning_rate / 3}
    tables = {"model": {"pretrained": str(start)}, "training": rest, **UNAUDITED, **PATHS}
    return {"paths_loss": train_paths(recipe_for(workloads, scratch, **tables))}


def cold(workloads, scratch):
    return {"cold_paths_loss": train_paths(recipe_for(workloads, scratch, **UNAUDITED, **PATHS))}


def paths_held(site, home):
    """Of which the agent's cache has a checkpoint or a patch. Version 0 is the same for all."""
    names = {path.name for path in home.glob("cache/*")}
    versions = site.rows("select run_id, weights_hash, patch_hash from runs_version where number")
    return len({run for run, *hashes in versions if names.intersection(hashes)})


def agents(workloads, scratch):
    recipe = recipe_for(workloads, scratch, training={"tokens": _REAL_TOKENS}, **PATHS)
    with closing(Site(scratch / "agents")) as site:
        client = site.start().client()
        run = client.submit(recipe, start=False).id
        homes, held = [site.link(f"helper{number}") for number in range(DEVICES)], set()
        for home in homes:
            site.agent(home)
        client.preview(run)
        client.start(run)

        def has_finished():
            held.update(paths_held(site, home) for home in homes)
            return client.run(run).state == "finished"

        wait_for(has_finished, "the end", 3_600, 1)
        files = client.export(run, scratch / "whole").files
        [(largest,)] = site.rows("select max(weights_size) from runs_version")
        visited = site.rows("select count(distinct run_id) from runs_lease group by device_id")
        [(audits, verdicts)] = site.rows(
            "select count(*), (select count(*) from trust_verdict) from trust_audit"
        )
        loss = client.run(run).evaluation.loss
    assert RoutedModel(scratch / "whole").generate("And the LORD said unto Moses, Go", 20)
    modules = sum(file.size for file in files if "module" in file.name)
    return {
        "agents_loss": round(loss, 4),
        "share_held_at_once": round(largest / modules, 2),
        "most_paths_held": max(held),
        "most_paths_visited": max(visited)[0],
        "audits": audits,
        "verdicts": verdicts,
    }


def router(workloads, scratch):
    """The base has read all four subjects, so a prompt can be lost to it too."""
    profiles, prompts = [], []
    for number, subjects in enumerate([SUBJECTS, *([name] for name in SUBJECTS)]):
        (folder := scratch / f"subject-{number}").mkdir()
        corpus, _ = prepare_locally(read_recipe(recipe_for(workloads, folder, subjects)), folder)
        profiles.append(profile_of(features_in((f.path for f in corpus.training), 4)))
        prompts.append(read_shard(corpus.held_out[0].path))
    profiles[0] = as_a_base(profiles[0])

    def accuracy(tokens):
        found = map(Router.among(profiles, 4).route, (rows[:, :tokens] for rows in prompts[1:]))
        return round(np.mean([(own == n).mean() for n, own in enumerate(found, 1)]), 3)

    many, seconds = Router.among((profiles * MANY_EXPERTS)[: MANY_EXPERTS + 1], 4), []
    for row in prompts[0][:200]:
        started = time.perf_counter()
        many.route_prompt(row.tolist())
        seconds.append(time.perf_counter() - started)
    return {
        "router_accuracy": accuracy(PROMPT_TOKENS),
        "router_accuracy_at_32": accuracy(32),
        "router_accuracy_at_128": accuracy(128),
        "route_ms_at_1000": round(1_000 * median(seconds), 1),
    }


def measure(workloads, scratch):
    parts, figures = {part.__name__: part for part in (router, dense, paths, cold, agents)}, {}
    for name in os.environ.get("EXPERTS_PARTS", ",".join(parts)).split(","):
        figures |= report.kept_for_this_code(
            f"experts-{name}", lambda name=name: parts[name](workloads, scratch)
        )
    for gain, loss in (("gain_vs_dense", "paths_loss"), ("cold_gain", "cold_paths_loss")):
        if {loss, "dense_loss"} <= figures.keys():
            figures[gain] = round(1 - figures[loss] / figures["dense_loss"], 4)
    return figures


if __name__ == "__main__":
    report.main(measure)
