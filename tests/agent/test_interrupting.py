from itertools import count

import pytest

from barnraise.training.engine import StepInterruptedError
from barnraise.training.lease import do_lease
from tests.training.rig import always, device_of, first_weights, lease_of, rows


def test_a_step_that_is_broken_off_in_either_pass_leaves_the_steps_before_it(monkeypatch):
    monkeypatch.setattr("barnraise.training.engine._LONG_STEP_SECONDS", 0)
    start, device, looks = first_weights(), device_of(), count()
    device.engine.is_interrupted = lambda: next(looks) < 0
    one_step, _ = do_lease(device, start, rows(0, 1), lease_of(steps=1), always)
    assert one_step == do_lease(device_of(), start, rows(0, 1), lease_of(steps=1), always)[0]
    in_a_step = next(looks)

    def broken_off_after(steps):
        looks = count()
        device.engine.is_interrupted = lambda: next(looks) > steps * in_a_step
        return do_lease(device, start, rows(0, 3), lease_of(steps=3), always)

    for steps in (1.1, 1.9):
        update, effort = broken_off_after(steps)
        assert (update, effort.steps) == (one_step, 1)
    with pytest.raises(StepInterruptedError):
        broken_off_after(0.5)
