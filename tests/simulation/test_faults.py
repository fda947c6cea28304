"""The real coordination under seeded faults. A failure's name gives its seed."""

import random
from dataclasses import replace

import pytest

from barnraise.coordination.leases import MAX_MERGE, MIN_ROUNDS
from barnraise.coordination.rounds import MAX_ROUNDS_LATE
from barnraise.simulation.fleet import Fleet
from barnraise.simulation.learner import StandIn
from barnraise.simulation.scenario import Scenario
from tests.coordination.builders import plan


def fleet_of(scenario, steps=4_800, seed=0):
    chosen = plan(steps, training={"seed": seed})
    return Fleet(chosen, scenario, StandIn(chosen), lambda point: None)


def check_history(site, budget):
    leases = [entry.lease for merge in site.history for entry in merge]
    assert len(leases) == len(set(leases)), "an update was merged twice"
    for merge in site.history:
        on_time = [entry.device for entry in merge if not entry.rounds_late]
        assert len(on_time) == len(set(on_time)) <= MAX_MERGE
        assert on_time or merge is site.history[-1], "only the budget's end closes on late updates"
        assert all(entry.rounds_late <= MAX_ROUNDS_LATE for entry in merge)
        assert sum(entry.weight for entry in merge) == pytest.approx(1)
    assert budget <= site.merged_steps <= 1.02 * budget
    assert site.version >= MIN_ROUNDS


@pytest.mark.parametrize("seed", range(150))
def test_under_faults_the_books_hold_and_afterwards_the_run_finishes(seed):
    draw = random.Random(seed)
    speeds = [10 ** draw.uniform(-3, 1) for _ in range(draw.choice([1, 2, 3, 8, 50]))]
    calm = Scenario(speeds, 10 ** draw.uniform(3, 7), 10 ** draw.uniform(4, 7))
    fleet = fleet_of(replace(calm, churn=draw.random() * 0.9, faults=draw.random()), seed=seed)
    fleet.run(until_seconds=600)
    fleet.scenario = calm
    fleet.run(until_seconds=20_000)
    check_history(fleet.site, 4_800)


def test_ten_thousand_devices():
    fleet = fleet_of(Scenario([1, 0.3, 3, 0.1] * 2_500, churn=0.1, faults=0.02), steps=200_000)
    fleet.run()
    check_history(fleet.site, 200_000)


def test_a_seed_fixes_everything():
    scenario = Scenario([1, 0.5, 0.1], churn=0.2, faults=0.2)
    first, again, other = (fleet_of(scenario, seed=seed).run() for seed in (1, 1, 2))
    assert first == again != other


def test_unequal_devices_stay_busy_and_slow_links_show():
    speeds = [0.01, 0.01, 0.003, 0.001]
    assert fleet_of(Scenario(speeds)).run().useful_compute > 0.85
    assert fleet_of(Scenario(speeds, 1e3, 1e3)).run().useful_compute < 0.5
