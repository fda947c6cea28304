import pytest

from barnraise.coordination import leases
from barnraise.coordination.leases import Denial, Progress, measure_speed, size_lease
from tests.coordination.builders import done, out, plan


def grant(device, speeds, pending=(), now=0, steps_left=4_800, of=None, version=1):
    return size_lease(device, speeds, pending, Progress(of or plan(), version, steps_left), now)


def test_unequal_devices_share_a_sixtieth_of_the_budget_and_end_together():
    speeds = {"a": 10.0, "b": 5.0, "c": 4.0, "d": 1.0}
    grants = [grant(device, speeds) for device in speeds]
    assert [g.steps for g in grants] == [40, 20, 16, 4]
    assert {g.expected_seconds for g in grants} == {4}


def test_a_new_device_gets_a_short_lease_and_takes_nothing_from_the_others():
    speeds = {"a": 10.0, "new": None}
    assert grant("new", speeds).steps == leases.PROBE_STEPS
    assert grant("a", speeds).steps == 80


def test_a_latecomer_gets_what_fits_or_waits_for_the_next_round():
    speeds, pending = {"a": 0.4, "b": 0.4}, [out("a", 40)]
    assert grant("b", speeds, pending, now=5).steps == 40
    assert grant("b", speeds, pending, now=60).steps == 20
    assert "joins the next" in grant("b", speeds, pending, now=95).reason


def test_one_update_from_a_device_in_a_round_but_a_late_one_does_not_count():
    assert isinstance(grant("a", {"a": 1.0}, [done("a")]), Denial)
    assert grant("a", {"a": 1.0}, [done("a", rounds_late=1)]).steps == 80


def test_the_budget_is_not_given_out_twice_unless_its_holder_is_gone():
    speeds = {"a": 0.1, "b": 0.1}
    assert "last steps" in grant("b", speeds, [out("a", 10)], steps_left=10).reason
    gone = [out("a", 10, holder_present=False)]
    assert grant("b", {"b": 0.1}, gone, steps_left=10, version=60).steps == 10


def test_rounds_shrink_to_make_up_for_earlier_ones_that_took_too_much():
    assert grant("a", {"a": 1.0}, version=51, steps_left=700).steps == 70
    assert grant("a", {"a": 1.0}, version=51, steps_left=900).steps == 80


def test_a_merge_takes_a_bounded_number_of_devices():
    speeds = {str(n): 1.0 for n in range(100)}
    full = [out(str(n), 1) for n in range(1, leases.MAX_MERGE + 1)]
    assert "all the 32 devices" in grant("0", speeds, full, of=plan(10**6)).reason


def test_long_runs_get_more_rounds_and_not_endless_leases():
    long = {"of": plan(10**7), "steps_left": 10**7}
    assert grant("a", {"a": 50.0}, **long).steps == leases.MAX_MEAN_STEPS
    assert grant("a", {"a": 0.01}, **long).expected_seconds == leases.MAX_LEASE_SECONDS


def test_a_recipe_can_fix_the_mean_lease():
    assert grant("a", {"a": 3.0, "b": 1.0}, of=plan(method={"lease_steps": 10})).steps == 15


def test_speed_follows_measurements_without_jumping():
    assert measure_speed(None, 20, 2) == 10
    assert measure_speed(10, 20, 1) == pytest.approx(13)
