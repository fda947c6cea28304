import threading

import pytest

from barnraise.agent import orders
from barnraise.agent.background import HeadStart, Prefetch
from barnraise.agent.errors import TrainerError
from barnraise.agent.tuning import Tuning
from barnraise.protocol.errors import UnreachableError
from tests.training.rig import lease_of


def begun(trainer, tmp_path):
    head_start = HeadStart(trainer)
    head_start.begin(orders.RunAhead(lease=lease_of(), blobs=tmp_path))
    return head_start


def test_a_stopped_head_start_has_the_training_processs_own_count(tmp_path):
    class ThreeSteps:
        def train(self, order, carry_on):
            carry_on(1)
            return orders.Trained(steps=3, loss=1, seconds=1)

    head_start = begun(ThreeSteps(), tmp_path)
    head_start.stop()
    assert head_start.done.steps == 3
    head_start.drop()
    assert head_start.done is None


def test_a_head_start_that_fails_is_not_claimed_and_the_loop_hears_of_it(tmp_path):
    class Failing:
        def train(self, order, carry_on):
            carry_on(1)
            raise TrainerError("It ran out of memory.")

    head_start = begun(Failing(), tmp_path)
    with pytest.raises(TrainerError, match="memory"):
        head_start.stop()
    assert head_start.done is None


def test_fetching_ahead_does_not_hold_the_caller_up_and_may_fail_quietly():
    released, asked = threading.Event(), []

    class Slow:
        def fetch_ahead(self, run, shards, result_bytes):
            released.wait()
            asked.extend(shards)
            raise UnreachableError("The site is down.")

    prefetch = Prefetch(Slow())
    prefetch.begin(1, ["shard"], 0)
    released.set()
    prefetch.wait()
    assert asked == ["shard"]


def test_tuning_is_due_once_in_a_stay_with_a_run_that_has_proved_long_and_has_long_to_go():
    tuning = Tuning(None)
    leases = [(1, 200, 0), (2, 200, 0.5), (2, 200, 0.51), (2, 200, 0.52)]
    assert [tuning.is_due(*lease) for lease in leases] == [False, False, True, False]
    assert not any(tuning.is_due(3, 200, progress / 10) for progress in range(10))
    assert Tuning(True).is_due(1, 0.1, 0)
    assert not Tuning(False).compiles
