import uuid

import numpy as np
import pytest
import torch

from barnraise.codecs.frame import decode_frame, shapes_of
from barnraise.models.building import build_model
from barnraise.models.weights import weights_hash, weights_of
from barnraise.protocol import methods, work
from barnraise.training import lease as leasing
from barnraise.training.evaluating import mean_loss
from barnraise.training.screening import screen_update
from tests.coordination.builders import plan
from tests.samples import prose

ARCHITECTURE = plan().architecture
ROWS = np.frombuffer(prose().encode()[: 12 * 33], np.uint8).astype(np.int64).reshape(12, 33)


def do_lease(model, start, rows, lease, carry_on=lambda steps: True, rows_at_once=4):
    return leasing.do_lease(model, start, rows, lease, rows_at_once, carry_on)


def lease_of(rates, codec=methods.UPDATE_CODEC):
    start = work.VersionName(number=0, hash="0" * 64)
    fixed = {"id": uuid.uuid4(), "round": 1, "start": start, "data": [], "seconds": 1}
    return work.Lease(batch=4, rates=rates, optimiser=methods.OPTIMISER, codec=codec, **fixed)


@pytest.mark.parametrize("rows_at_once", [4, 3, 1])
def test_a_lease_is_adamw_as_its_paper_states_it_however_the_batch_is_split(rows_at_once):
    lease = lease_of([0.01, 0.02, 0.005], work.Codec(name="uniform", bits=8, block=8))
    model = build_model(ARCHITECTURE)
    start = weights_of(model)
    other = build_model(ARCHITECTURE, seed=9)
    update = do_lease(other, start, ROWS, lease, rows_at_once=rows_at_once).update

    moments = dict.fromkeys(start, (0, 0))
    for step, (rows, rate) in enumerate(
        zip(torch.tensor(ROWS).split(4), lease.rates, strict=True), 1
    ):
        gradients = torch.autograd.grad(model(rows, labels=rows).loss, list(model.parameters()))
        clip = min(1, 1 / torch.cat([g.flatten() for g in gradients]).norm())
        for (name, weight), gradient in zip(model.named_parameters(), gradients, strict=True):
            m, v = moments[name]
            m, v = moments[name] = (
                0.5 * m + 0.5 * clip * gradient,
                0.95 * v + 0.05 * (clip * gradient) ** 2,
            )
            move = m / (1 - 0.5**step) / ((v / (1 - 0.95**step)).sqrt() + 1e-8)
            weight.data -= rate * (move + 0.1 * weight.data)
    end = weights_of(model)
    for name, change in decode_frame(update, shapes_of(start), lease.codec):
        expected = start[name] - end[name]
        assert (change - expected).norm() < 0.01 * expected.norm(), name


def test_a_lease_depends_on_nothing_that_came_before():
    lease, start = lease_of([0.01] * 3), weights_of(build_model(ARCHITECTURE))
    before, used = weights_hash(start), build_model(ARCHITECTURE, seed=5)
    do_lease(used, start, ROWS[::-1].copy(), lease)
    assert do_lease(used, start, ROWS, lease) == do_lease(
        build_model(ARCHITECTURE), start, ROWS, lease
    )
    assert weights_hash(start) == before


def test_stopping_early_gives_the_shorter_lease():
    model = build_model(ARCHITECTURE)
    start = weights_of(model)
    stopped = do_lease(model, start, ROWS, lease_of([0.01] * 3), lambda steps: steps < 2)
    assert stopped == do_lease(model, start, ROWS[:8], lease_of([0.01] * 2))


@pytest.mark.parametrize("rates", [[1e-7], [0.1], [1e-5] * 3, [0.1] * 3])
def test_honest_work_passes_the_screen_at_any_allowed_rate(rates):
    model = build_model(ARCHITECTURE)
    start = weights_of(model)
    outcome = do_lease(model, start, ROWS[: 4 * len(rates)], lease_of(rates))
    assert screen_update(outcome.update, shapes_of(start), methods.UPDATE_CODEC, rates) is None


def test_the_loss_is_the_librarys_own():
    model, rows = build_model(ARCHITECTURE), torch.tensor(ROWS)
    assert mean_loss(model, [ROWS[:5], ROWS[5:]]) == pytest.approx(
        model(rows, labels=rows).loss.item()
    )
