"""The real coordination under seeded faults. A failure's name gives its seed."""

import random
from dataclasses import replace
from functools import partial

import pytest

from barnraise.coordination.rounds import MAX_ROUNDS_LATE
from barnraise.coordination.settings import FEWEST_ROUNDS
from barnraise.protocol.limits import MAX_MERGE
from barnraise.protocol.methods import METHODS
from barnraise.simulation.fleet import Fleet
from barnraise.simulation.learner import StandIn
from barnraise.simulation.scenario import Scenario
from tests.coordination.builders import plan


class Bookkeeper(StandIn):
    """Holds the site to the terms that make a lease pure, and diverges when it is told to."""

    def __init__(self, plan, divergences=()):
        super().__init__(plan)
        self.divergences, self.first_rows = divergences, set()

    def train(self, device, lease, steps):
        for stretch in filter(None, [lease.head_start, lease]):
            assert sum(part.count for part in stretch.data) == stretch.steps * lease.batch
            assert stretch.data[0].first not in self.first_rows, "rows were given out twice"
            self.first_rows.add(stretch.data[0].first)
        if head := lease.head_start:
            assert 1 <= lease.start.number - head.start.number <= 2
            assert head.steps <= lease.steps
        return super().train(device, lease, steps)

    def merge(self, number, updates, step):
        result = super().merge(number, updates, step)
        return replace(result, check_loss=9) if number in self.divergences else result


def fleet_of(scenario, steps=4_800, seed=0, divergences=(), audits=True, **method):
    chosen = plan(steps, training={"seed": seed}, method=method, trust={"audits": audits})
    return Fleet(chosen, scenario, Bookkeeper(chosen, divergences), lambda point: None)


def check_spending(site, budget):
    merges = [version.updates for version in site.versions if version.updates]
    leases = [entry.lease.id for merge in merges for entry in merge]
    assert len(leases) == len(set(leases)), "an update was merged twice"
    assert all(sum(entry.share for entry in merge) == pytest.approx(1) for merge in merges)
    assert budget <= site.position.steps == sum(entry.steps for m in merges for entry in m)
    return merges


def check_history(site, budget):
    merges = check_spending(site, budget)
    for merge in merges:
        on_time = [entry.device for entry in merge if not entry.rounds_late]
        assert len(on_time) == len(set(on_time)) <= MAX_MERGE
        assert on_time or merge is merges[-1], "only the budget's end closes on late updates"
        assert all(entry.rounds_late <= MAX_ROUNDS_LATE for entry in merge)
    assert site.position.steps <= 1.02 * budget
    assert site.position.number >= 0.9 * FEWEST_ROUNDS, "only head starts make a round too long"


def through_faults(seed, **method):
    """Faults for ten minutes, and then calm."""
    draw = random.Random(seed)
    speeds = [10 ** draw.uniform(-3, 1) for _ in range(draw.choice([1, 2, 3, 8, 50]))]
    calm = Scenario(speeds, 10 ** draw.uniform(3, 7), 10 ** draw.uniform(4, 7))
    stormy = replace(calm, churn=draw.random() * 0.9, faults=draw.random())
    divergences = draw.sample(range(1, 50), draw.randrange(3))
    fleet = fleet_of(stormy, seed=seed, divergences=divergences, **method)
    fleet.run(until_seconds=600)
    fleet.scenario = calm
    fleet.run(until_seconds=1_000_000)
    return fleet.site


@pytest.mark.parametrize("seed", range(80))
def test_under_faults_the_books_hold_and_afterwards_the_run_finishes(seed):
    check_history(through_faults(seed), 4_800)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", [name for name in METHODS if name != "default"])
def test_and_so_under_the_other_methods(method, seed):
    check_spending(through_faults(seed, name=method), 4_800)


@pytest.mark.long
def test_ten_thousand_devices():
    fleet = fleet_of(Scenario([1, 0.3, 3, 0.1] * 2_500, churn=0.1, faults=0.02), steps=20_000)
    fleet.run()
    check_history(fleet.site, 20_000)


def test_a_seed_fixes_everything():
    scenario = Scenario([1, 0.5, 0.1], churn=0.2, faults=0.2)
    first, again, other = (fleet_of(scenario, seed=seed).run() for seed in (1, 1, 2))
    assert first == again != other


def test_unequal_devices_stay_busy_and_overlap_hides_slow_links():
    speeds = [0.001, 0.001, 0.0003, 0.0001]
    unaudited = partial(fleet_of, steps=48_000, audits=False)
    assert unaudited(Scenario(speeds)).run().useful_compute > 0.95
    slow = Scenario(speeds, 200, 1_000)
    assert unaudited(slow).run().useful_compute > 0.93
    assert unaudited(slow, overlap=False).run().useful_compute < 0.88
