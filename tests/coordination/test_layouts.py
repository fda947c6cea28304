"""Cutting and placing."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from barnraise.coordination.credit import apportion, pipeline_shares
from barnraise.coordination.layouts import Helper, Layout, Planner
from barnraise.coordination.routing import deal_paths
from barnraise.coordination.stage_memory import StageLoad
from tests.coordination.builders import plan

SIZES = {"hidden_size": 1_024, "num_hidden_layers": 12, "num_attention_heads": 8}
DATA = {"tokenizer": "bytes"}
LOAD = StageLoad.training(plan(model={"config": SIZES}, data=DATA, training={"batch": 64}))
NEAR, FAR = (0.001, 1e9), (0.05, 1e7)


def helpers(names, layers=8, link=lambda one, other: NEAR, **speeds):
    memory = LOAD.least_bytes(12 - layers, 12)
    links = {name: {other: link(name, other) for other in names} for name in names}
    return [Helper(n, memory, 1e12, 1e10 * speeds.get(n, 1), links[n]) for n in names]


def test_layers_follow_speed_as_far_as_memory_allows():
    assert Planner(LOAD, helpers("ab")).plan().cuts == (0, 6, 12)
    layout = Planner(LOAD, helpers("ab", a=9)).plan()
    first, end = layout.spans[layout.places["a"]]
    assert end - first == 8
    assert len(Planner(LOAD, helpers("abc", layers=4)).plan().stages) == 3
    assert not Planner(LOAD, helpers("ab", layers=4)).plan()


def test_replicas_share_fast_links_and_a_missing_link_is_gone_round():
    def by_town(one, other):
        return NEAR if (one in "ac") == (other in "ac") else FAR

    assert set(Planner(LOAD, helpers("abcd", link=by_town)).plan().stages) == {
        ("a", "c"),
        ("b", "d"),
    }
    cut_off = helpers("abc", link=lambda *pair: (0, 0) if "b" in pair else NEAR)
    assert set(Planner(LOAD, cut_off).plan().places) == {"a", "c"}


def test_a_device_moves_to_the_bottleneck_and_cuts_stay():
    current = Layout((0, 6, 12), (("a", "b", "c"), ("d", "e")))
    assert Planner(LOAD, helpers("abcde")).plan(current) == current
    moved = Planner(LOAD, helpers("abcde", d=0.3, e=0.3)).plan(current)
    assert moved.cuts == current.cuts
    assert set(moved.stages[1]) & set("abc")


def test_layouts_for_one_device_fewer_are_known_ahead():
    planner = Planner(LOAD, helpers("abc"))
    for name, fallback in planner.fallbacks(layout := planner.plan()).items():
        assert set(fallback.places) == set("abc") - {name}
    one, other = helpers("ab")
    planner = Planner(LOAD, [one, replace(other, disk_bytes=1e13)])
    assert planner.fallbacks(planner.plan()) == {"a": None, "b": None}
    assert layout.lone == 1


def test_paths_are_random_and_follow_speed():
    draw, speeds = random.Random(0).random, [{0: 3, 1: 1}, {2: 1, 3: 1}]
    deals = [deal_paths(speeds, 8, draw) for _ in range(20)]
    for paths in deals:
        assert Counter(member for path in paths for member in path) == {0: 6, 1: 2, 2: 4, 3: 4}
    assert len({tuple(path) for paths in deals for path in paths}) == 4


def test_shares_add_up_and_a_false_count_moves_only_its_own_stages():
    assert pipeline_shares([0, 0, 1], [1, 3], [9, 0, 10**9]) == [0.25, 0, 0.75]
    assert pipeline_shares([0, 0, 1], [1, 1], []) == [0.25, 0.25, 0.5]
    totals = Counter()
    for offset in range(100):
        parts = apportion(3, {1: 0.9, 2: 0.1}, offset / 100)
        assert sum(parts.values()) == 3
        totals.update(parts)
    assert totals[2] == pytest.approx(30, abs=1)
