"""The smaller decisions: states, matching, versions and credit."""

import pytest

from barnraise.coordination import versions
from barnraise.coordination.credit import millicredits_for
from barnraise.coordination.matching import Candidate, choose_run
from barnraise.coordination.memory import device_memory_bytes, rows_at_once
from barnraise.coordination.states import IllegalMoveError, UpdateState, move, obey
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.resources import RunState
from tests.coordination.builders import plan


def test_our_mistakes_and_a_users_are_different_errors():
    with pytest.raises(IllegalMoveError):
        move(UpdateState.REFUSED, UpdateState.MERGING)
    with pytest.raises(RefusedError, match="cannot resume a run that is finished"):
        obey(RunState.FINISHED, "resume")


def test_repeating_a_command_changes_nothing():
    assert obey(obey(RunState.RUNNING, "pause"), "pause") == RunState.PAUSED


def test_devices_spread_over_runs_and_stay_put_on_a_tie():
    def choice(counts, current):
        runs = [Candidate(run, plan(), count) for run, count in enumerate(counts)]
        return choose_run(runs, current, 2**34).run

    assert choice([3, 1], current=0) == 1
    assert choice([1, 1], current=1) == 1
    assert choice([1, 1], current=None) == 0


def test_a_device_that_is_too_small_is_told_so():
    assert "this device has 1 kB" in choose_run([Candidate(1, plan(), 0)], None, 1_000).reason


def test_a_large_batch_is_split_and_so_needs_little_more_memory():
    small, large = (plan(10**5, data={"context": 512}, training={"batch": n}) for n in (1, 4_096))
    assert 1 < rows_at_once(large.architecture, 512) < 4_096
    assert device_memory_bytes(large) - device_memory_bytes(small) < 10**9


def test_a_version_is_held_back_only_when_it_is_ruined():
    assert versions.objection_to(5.6, 5.5) is None
    assert "not finite" in versions.objection_to(float("nan"), 5.5)
    assert "far above" in versions.objection_to(20, 5.5)


def test_checkpoints_follow_the_budget_and_bound_the_patches():
    assert versions.is_checkpoint(1, 0.099, 0.101)
    assert not versions.is_checkpoint(19, 0.101, 0.11)
    assert versions.is_checkpoint(20, 0.101, 0.11)


def test_credit_is_arithmetic_and_splitting_work_gains_nothing():
    assert millicredits_for(10**6, 1_000) == 6_000
    assert 100 * millicredits_for(139_584, 5) <= millicredits_for(139_584, 500)
