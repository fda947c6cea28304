from types import SimpleNamespace

import pytest
import torch

from barnraise.agent.hardware import choose_hardware
from barnraise.protocol.errors import BarnraiseError


@pytest.fixture
def machine(monkeypatch):
    def fit(cuda, mps):
        card = SimpleNamespace(name="Card", total_memory=8 * 10**9)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 10**9)

    return fit


@pytest.mark.parametrize(
    ("cuda", "mps", "kind"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_best_device_is_chosen(machine, cuda, mps, kind):
    machine(cuda, mps)
    assert choose_hardware("auto").kind == kind
    assert choose_hardware("cpu").kind == "cpu"


def test_asking_for_a_device_that_is_not_there_says_so(machine):
    machine(cuda=False, mps=False)
    with pytest.raises(BarnraiseError, match="no cuda device"):
        choose_hardware("cuda")
