"""The demo, and the tiny twins of the benchmarks."""

from contextlib import closing

import psutil
import pytest

from barnraise.data.recipes import read_recipe
from barnraise.protocol.planning import DataFacts, make_plan
from barnraise_web.cli.demo.material import write_recipe as write_demo_recipe
from tests.benchmarks import demo, trials
from tests.benchmarks import round as round_benchmark
from tests.e2e.processes import Site, has_ended, wait_for
from tests.samples import write_recipe

pytestmark = pytest.mark.long


def test_four_agents_agree_with_their_simulation(tmp_path):
    recipe = write_recipe(tmp_path, steps=1_800)
    simulated = trials.run(trials.Trial(recipe))["loss"]
    # This text's loss is a fifth of real text's, so the same difference is a larger share of it.
    assert demo.real_loss(recipe, tmp_path) == pytest.approx(simulated, abs=0.03)


def test_the_round_benchmark_measures_every_gap(tmp_path):
    recipe = write_recipe(tmp_path, steps=48, method={"lease_steps": 8})
    figures = round_benchmark.measure_recipe(recipe, tmp_path)
    assert figures["rounds"] >= 6
    assert figures["round_gap_ms"] > 0
    assert figures["overhead_ratio"] > 0


def test_a_killed_demo_leaves_nothing_running_and_carries_on(tmp_path):
    recipe = write_recipe(tmp_path, steps=800, method={"lease_steps": 20})
    with closing(Site(tmp_path)) as site:
        arguments = ["demo", recipe, "--no-browser", "--exit", "--port", 0]
        arguments += ["--data-dir", site.data_dir, "--out", tmp_path / "out"]
        first = site.spawn(arguments, tmp_path / "first.txt")
        first.expect(r"tokens, training loss")
        family = psutil.Process(first.popen.pid).children(recursive=True)
        first.kill()
        wait_for(lambda: all(map(has_ended, family)), "the agents to end")

        second = site.spawn(arguments, tmp_path / "second.txt")
        assert second.popen.wait() == 0, second.output
    assert "Carrying on with run 1" in second.output
    assert (tmp_path / "out/model.safetensors").exists()
    assert site.rows("select state from runs_run") == [("finished",)]
    assert site.rows("select count(*), count(distinct owner_id) from accounts_device") == [(2, 2)]


def test_the_demos_own_recipe_has_enough_text(tmp_path):
    recipe = read_recipe(write_demo_recipe(tmp_path))
    size = (tmp_path / "python-reference.txt").stat().st_size
    assert make_plan(recipe, DataFacts(size)).tokens < 10 * size
