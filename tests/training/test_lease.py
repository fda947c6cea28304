"""The default method's lease: pure, with or without a head start, and within the screen."""

import pytest
import torch

from barnraise.codecs.frame import Frame, shapes_of
from barnraise.models.building import build_model, hidden_matrices
from barnraise.models.weights import weights_hash, weights_of
from barnraise.protocol.codecs import ROUNDED
from barnraise.protocol.methods import USUAL_ADAMW
from barnraise.training.evaluating import mean_loss
from barnraise.training.lease import do_head_start, do_lease
from barnraise.training.screening import screen_update
from tests.training import rig
from tests.training.rig import ARCHITECTURE, always, device_of, first_weights, lease_of, rows


def test_a_lease_depends_on_nothing_that_came_before():
    lease, start, used = lease_of(steps=3), first_weights(), device_of(seed=5)
    do_lease(used, start, rows(1, 3), lease, always)
    do_head_start(used, start, rows(2, 1), rig.stretch(1), lease, always)
    again, afresh = (do_lease(d, start, rows(0, 3), lease, always) for d in (used, device_of()))
    assert again[0] == afresh[0]
    assert weights_hash(start) == weights_hash(first_weights())


def test_stopping_early_gives_the_shorter_lease():
    start = first_weights()
    stopped, effort = do_lease(device_of(), start, rows(0, 3), lease_of(steps=3), lambda n: n < 2)
    assert effort.steps == 2
    assert stopped == do_lease(device_of(), start, rows(0, 2), lease_of(steps=2), always)[0]


def test_the_steps_before_a_loss_that_is_not_finite_are_handed_in():
    lease = lease_of(rates=[1e30] * 3)
    update, effort = do_lease(device_of(), first_weights(), rows(0, 3), lease, always)
    assert effort.steps == 1
    assert all(t.isfinite().all() for t in Frame(update, shapes_of(first_weights())).values())


def test_a_head_start_is_steps_from_the_older_version_carried_over_to_the_newer():
    older, newer = first_weights(), weights_of(build_model(ARCHITECTURE, seed=1))
    lease = lease_of(head_start=rig.stretch(2), optimiser=USUAL_ADAMW)
    device = device_of()
    # The device is stopped after two of the five steps that it was offered.
    do_head_start(device, older, rows(0, 5), rig.stretch(5), lease, lambda done: done < 2)
    update, _ = do_lease(device, newer, rows(1, 2), lease, always)

    plain = rig.Plain()
    ahead = plain.train(0)
    end = plain.load({name: ahead[name] + newer[name] - older[name] for name in older}).train(1)
    for name, change in Frame(update, shapes_of(newer)).items():
        assert (newer[name] - end[name] - change).norm() < 0.01 * change.norm(), name

    auditor = device_of(seed=3)
    do_head_start(auditor, older, rows(0, 2), lease.head_start, lease, always)
    assert do_lease(auditor, newer, rows(1, 2), lease, always)[0] == update


@pytest.mark.parametrize("rates", [[1e-6], [0.1], [1e-5] * 3, [0.1] * 3])
def test_honest_work_passes_the_screen_at_any_rate(rates):
    start, device, lease = first_weights(), device_of(), lease_of(rates=rates, codec=ROUNDED)
    update, _ = do_lease(device, start, rows(0, len(rates)), lease, always)
    shapes, hidden = shapes_of(start), hidden_matrices(device.engine.model)
    assert screen_update(Frame(update, shapes), shapes, hidden, lease, sum(rates)) > 0


def test_the_loss_is_the_librarys_own():
    model, batch = build_model(ARCHITECTURE), rows(0, 3)
    theirs = model(torch.tensor(batch), labels=torch.tensor(batch)).loss.item()
    assert mean_loss(model, [batch[:5], batch[5:]]) == pytest.approx(theirs)
