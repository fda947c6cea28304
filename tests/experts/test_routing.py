"""The router, the paths' arithmetic and the decisions, with no site."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from barnraise.coordination.hosting import Want, choose_cached_experts, choose_model
from barnraise.coordination.paths import path_priority
from barnraise.data.clustering import cluster, improved
from barnraise.data.recipes import read_recipe
from barnraise.data.routing import Router, features_of, past_the_prefix, profile_of
from barnraise.data.shards import MUTED
from barnraise.models.building import build_model
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import weights_of
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.planning import check_recipe
from barnraise.protocol.recipe import parse_recipe
from barnraise.simulation import running
from barnraise.simulation.scenario import Scenario
from barnraise.training.evaluating import mean_loss, row_losses
from barnraise.training.modules import cut_into_levels
from tests.bases import FAMILIES
from tests.experts.subjects import SUBJECTS, text_on
from tests.samples import TINY_MODEL, recipe_table, write_recipe

TWO_LAYERS = {"config": TINY_MODEL | {"num_hidden_layers": 2}}


def rows_on(subject, seed=0):
    return (
        np.frombuffer(text_on(subject, seed).encode()[:9_600], np.uint8).reshape(-1, 32).astype(int)
    )


def plan_with(model=TWO_LAYERS, **paths):
    return check_recipe(parse_recipe(recipe_table(model=model, paths=paths)))


def test_clusters_find_the_subjects_and_a_prefix_alone_chooses_among_them():
    rows = np.random.default_rng(0).permutation(np.concatenate(list(map(rows_on, SUBJECTS))))
    router = Router.from_bytes(cluster(rows, 4, 4, prefix=8, seed=0).to_bytes())
    unseen = [rows_on(subject, seed=1) for subject in SUBJECTS]
    shares = np.array([np.bincount(router.route(each), minlength=4) / len(each) for each in unseen])
    assert sorted(shares.argmax(1)) == [0, 1, 2, 3]
    assert shares.max(1).min() > 0.9
    spliced = np.concatenate([unseen[0][:, :8], unseen[1][:, 8:]], 1)
    assert (router.route(spliced) == router.route(unseen[0])).all()


def test_a_short_prompt_is_routed_by_its_text_and_not_by_the_biases():
    profiles = [profile_of(features_of(rows_on(subject), 4)) for subject in ("sums", "genes")]
    router = Router(np.stack(profiles, 1), np.array([100, 0], np.float32), 4, prefix=32)
    rows = rows_on("genes", seed=1)
    assert (router.route(rows) == 1).all()
    assert np.mean([router.route_prompt(row[:4].tolist()) for row in rows]) > 0.9


def test_routing_again_follows_the_paths_losses_and_keeps_a_router_that_is_right():
    rows = np.concatenate([rows_on("sums"), rows_on("genes")])
    order = np.random.default_rng(0).permutation(len(rows))
    rows, subject = rows[order], (order >= len(rows) // 2).astype(int)
    losses = np.where(subject[:, None] == np.arange(2), 1, 2).astype(np.float32)
    losses += np.random.default_rng(0).normal(0, 0.1, losses.shape)
    blind = [profile_of(features_of(rows, 4))] * 2
    better = improved(Router.among(blind, 4), rows, losses)
    assert (better.route(rows) == subject).mean() > 0.98
    assert improved(better, rows, losses) is None


def test_padding_and_marks_do_not_sway_the_router():
    rows = rows_on("sums")
    padded = np.concatenate([rows | MUTED, np.full((len(rows), 40), MUTED)], 1)
    assert (profile_of(features_of(padded, 4)) == profile_of(features_of(rows, 4))).all()


def test_only_what_follows_the_prefix_is_scored():
    model, rows = build_model(plan_with(levels=[2]).architecture), rows_on("sums")[:5]
    tokens = torch.from_numpy(rows)
    logits = model(input_ids=tokens[:, :-1]).logits[:, 7:].transpose(1, 2)
    each = torch.nn.functional.cross_entropy(logits, tokens[:, 8:], reduction="none").detach()
    assert mean_loss(model, [past_the_prefix(rows, 8)]) == pytest.approx(
        each.mean().item(), rel=1e-5
    )
    assert row_losses(model, past_the_prefix(rows, 8)) == pytest.approx(
        each.sum(1).numpy(), rel=1e-5
    )


@pytest.mark.parametrize("family", ["llama", "qwen2", "gpt2"])
def test_levels_hold_every_tensor_once_with_the_embeddings_first(family, tmp_path):
    plan = plan_with({"config": FAMILIES[family] | {"model_type": family}}, levels=[2, 2])
    weights = weights_of(build_model(plan.architecture))
    first, last = map(TensorFile, cut_into_levels(weights, plan.paths, tmp_path))
    assert sorted([*first, *last]) == sorted(weights)
    assert next(iter(weights)) in first
    assert list(weights)[-1] in last
    assert not any(".1." in name for name in first)


def test_a_level_is_shared_by_all_by_some_or_by_none():
    model = {"config": TINY_MODEL | {"num_hidden_layers": 5}}
    paths = plan_with(model, levels=[1, 2, 3, "own"]).paths
    assert (paths.count, paths.layers) == (6, [2, 1, 1, 1])
    assert (paths.modules_of(4), paths.name_of(4)) == ([0, 1, 1, 4], "path 2-2")
    assert [len(paths.users_of(level, 0)) for level in range(4)] == [6, 3, 2, 1]


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        ({"levels": [1, "own"]}, "2 to 64 paths, not 1"),
        ({"levels": [9, 9]}, "not 81"),
        ({"levels": "2x2"}, r"paths.levels: .* such as \[2, 2\]"),
        ({"levels": [2, True]}, "paths.levels"),
        ({"levels": [2, 2, 2]}, "has 2 layers"),
        ({"levels": [2, 2], "layers": [2, 2]}, "has 2 layers"),
        ({"levels": [2], "prefix": 17}, "half of the context"),
    ],
)
def test_bad_paths_are_refused_by_their_key(paths, words):
    with pytest.raises(RefusedError, match=words):
        plan_with(**paths)


def test_a_path_that_leads_gives_way_and_paths_together_weigh_as_one_run():
    assert sum(path_priority(0.5, [0.5] * 4) for _ in range(4)) == 1
    assert path_priority(0.6, [0.5, 0.6]) < path_priority(0.5, [0.5, 0.6]) / 8


def test_hosts_go_to_the_base_first_and_then_follow_demand():
    demands, hosts = [0, 30, 5, 0], [0] * 4
    for _ in range(10):
        wants = [Want(demands[n], hosts[n], hosts[n] > 0, has_fallback=n > 0) for n in range(4)]
        hosts[choose_model(wants)] += 1
        assert hosts[0]
    assert hosts[1] > hosts[2] > hosts[3]


def test_every_expert_is_a_cached_expert_once_and_a_popular_one_more_often():
    demands, hosts = [0] * 999 + [10], Counter()
    for _ in range(40):
        wants = [Want(demands[n], hosts[n], hosts[n] > 0, has_fallback=True) for n in range(1_000)]
        hosts.update(chosen := choose_cached_experts(wants))
        assert len(chosen) <= 64
    assert [hosts[n] for n in range(1_000)] == [1] * 999 + [6]
    assert choose_cached_experts([Want(0, 0, False, True, is_own=True)]) == [0]
    assert not choose_cached_experts([Want(0, 1, True, True, is_own=True)])


def test_paths_can_be_simulated(tmp_path):
    recipe = write_recipe(
        tmp_path, steps=80, model=TWO_LAYERS, paths={"levels": [2]}, trust={"audits": False}
    )
    with running.prepared(read_recipe(recipe)) as learner:
        found = running.simulate_paths(learner, Scenario([1, 1]), lambda _: None)
        assert found.tokens >= learner.plan.tokens
        assert found.loss < learner.untrained_loss - 0.5


def test_a_simulation_keeps_its_router_when_a_new_one_would_starve_a_path(tmp_path, monkeypatch):
    offered = []

    def all_to_one(router, *_):
        offered.append(replace(router, biases=np.array([1e9, 0], router.biases.dtype)))
        return offered[-1]

    monkeypatch.setattr("barnraise.simulation.paths.reroute", all_to_one)
    options = {"method": {"lease_steps": 8}, "trust": {"audits": False}}
    recipe = write_recipe(tmp_path, steps=80, model=TWO_LAYERS, paths={"levels": [2]}, **options)
    with running.prepared(read_recipe(recipe)) as learner:
        found = running.simulate_paths(learner, Scenario([1, 1]), lambda _: None)
        assert found.tokens >= learner.plan.tokens
    assert len(offered) == 1


def test_a_simulated_path_is_not_rolled_back_for_what_others_do_to_its_modules(tmp_path):
    for subject in SUBJECTS:
        (tmp_path / f"{subject}.txt").write_text(text_on(subject))
    recipe = write_recipe(
        tmp_path,
        steps=512,
        model=TWO_LAYERS,
        data={"files": [f"{subject}.txt" for subject in SUBJECTS]},
        method={"lease_steps": 16},
        paths={"levels": [2, 2]},
        trust={"audits": False},
    )
    with running.prepared(read_recipe(recipe)) as learner:
        found = running.simulate_paths(learner, Scenario([1] * 4), lambda _: None)
    assert len(found.rollbacks) <= 1
    assert found.loss < 2
