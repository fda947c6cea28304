"""Every version is judged before it is published, whatever made it."""

import pytest
import torch

from barnraise.models.weights import save_weights
from barnraise_web.jobs import healing
from barnraise_web.runs.models import Run
from tests.factories import work_off
from tests.mishaps import altered, damage, lose, noise, one_nan, status
from tests.trust.cast import finish, honest_devices, play
from tests.trust.test_healing import applied, order, run, scientist, taint

__all__ = ["run", "scientist"]


def make_heals_write(monkeypatch, alter):
    def write_influence(merges, shapes, hidden, path):
        save_weights({name: alter(name, torch.zeros(shapes[name])) for name in shapes}, path)

    monkeypatch.setattr(healing, "write_influence", write_influence)


@pytest.mark.contract
@pytest.mark.parametrize(("alter", "words"), [(one_nan, "not be finite"), (noise, "check loss")])
def test_a_heal_that_would_ruin_the_model_is_not_published(
    run, scientist, monkeypatch, alter, words
):
    play(run, 3, devices := honest_devices(2))
    make_heals_write(monkeypatch, alter)
    order(scientist, run, "heal", accounts=["honest0"])
    assert applied(run).number == 3
    assert words in taint(run, 3)
    assert "The site did not apply" in scientist.get(f"/runs/{run.pk}/trust/").text
    play(run, 1, devices)
    assert run.head.number == 4


def test_a_finished_run_whose_heal_is_refused_finishes_again_and_can_be_healed_later(
    run, scientist, monkeypatch
):
    play(run, 3, devices := honest_devices(2))
    finish(run, devices)
    final = run.head
    with monkeypatch.context() as patch:
        make_heals_write(patch, one_nan)
        order(scientist, run, "heal", accounts=["honest1"])
        assert (applied(run), run.state) == (final, "finished")
    assert taint(run, final.number)
    order(scientist, run, "heal", accounts=["honest1"])
    assert not taint(run, applied(run).number)


def test_an_undo_that_would_ruin_the_model_is_not_published(run, scientist):
    play(run, 3, honest_devices(2))
    order(scientist, run, "heal", accounts=["honest0"])
    healed, heal = applied(run), run.heals.get()
    run.heals.update(influence_hash=altered(run.store, heal.influence_hash, noise).hash)
    order(scientist, run, f"heals/{heal.pk}/undo")
    assert applied(run) == healed


def test_a_healed_version_is_rebuilt_as_it_was_made(run, scientist):
    play(run, 3, devices := honest_devices(2))
    order(scientist, run, "heal", accounts=["honest0"])
    healed = applied(run)
    leases = [(device, device.take_lease()) for device in devices[1:]]
    damage(run.store, healed.weights_hash)
    for device, lease in leases:
        device.hand_in(lease)
    assert applied(run).number == healed.number + 1
    assert run.store.has_sound(healed.weights_hash)


@pytest.mark.parametrize(("whose", "is_healed"), [("honest0", False), ("honest1", True)])
def test_a_heal_needs_the_updates_that_it_removes_and_no_others(run, scientist, whose, is_healed):
    play(run, 3, honest_devices(2))
    lose(run.store, run.updates.filter(lease__device__owner__username=whose).last().hash)
    order(scientist, run, "heal", accounts=["honest0"])
    assert applied(run).number == 3 + is_healed
    assert bool(taint(run, run.head.number)) != is_healed


def test_a_checkpoint_that_is_not_finite_is_not_forked_or_gone_back_to(run, scientist):
    play(run, 2, honest_devices(2))
    spoilt = run.versions.filter(number=1)
    spoilt.update(weights_hash=altered(run.store, spoilt.get().weights_hash, one_nan).hash)
    order(scientist, run, "versions/1/fork", name="Fork", tokens=2_000)
    order(scientist, run, "versions/1/roll-back")
    assert applied(run).number == 2
    assert "cannot be forked" in status(Run.objects.latest("pk"))


def test_a_damaged_checkpoint_is_rebuilt_before_it_is_forked(run, scientist):
    play(run, 2, honest_devices(2))
    damage(run.store, blob := run.versions.get(number=1).weights_hash)
    order(scientist, run, "versions/1/fork", name="Fork", tokens=2_000)
    work_off()
    assert Run.objects.latest("pk").store.has_sound(blob)
