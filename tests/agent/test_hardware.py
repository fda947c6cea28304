from types import SimpleNamespace

import pytest
import torch

from barnraise.agent.hardware import all_hardware
from barnraise.agent.machine.units import choose_units
from barnraise.protocol.errors import BarnraiseError

UUIDS = ["0a1b2c3d-0000", "4e5f6a7b-0000", "8c9d0e1f-0000"]


@pytest.fixture
def machine(monkeypatch):
    def fit(uuids=(), mps=False):
        cards = [SimpleNamespace(name="Card", total_memory=8 * 10**9, uuid=u) for u in uuids]
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cards))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 10**9)
        return all_hardware()

    return fit


@pytest.mark.parametrize(
    ("uuids", "mps", "devices"),
    [(UUIDS, True, ["cuda:0", "cuda:1", "cuda:2"]), ([], True, ["mps"]), ([], False, ["cpu"])],
)
def test_every_unit_of_the_best_kind_is_chosen(machine, uuids, mps, devices):
    units = machine(uuids, mps)
    assert [unit.device for unit in choose_units("auto", units)] == devices
    assert [unit.device for unit in choose_units("cpu", units)] == ["cpu"]
    assert [unit.device for unit in choose_units(devices[-1], units)] == devices[-1:]


def test_a_card_keeps_its_name_however_the_cards_are_numbered(machine):
    def names(uuids):
        return {unit.device: unit.name for unit in choose_units("cuda", machine(uuids))}

    assert names(UUIDS)["cuda:2"] == names(UUIDS[2:])["cuda:0"] == "gpu-8c9d0e1f"
    assert names(UUIDS[:1] * 2) == {"cuda:0": "cuda-0", "cuda:1": "cuda-1"}


def test_asking_for_a_device_that_is_not_there_says_so(machine):
    with pytest.raises(BarnraiseError, match="no cuda device"):
        choose_units("cuda", machine())
