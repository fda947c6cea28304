import re
import subprocess
from types import SimpleNamespace

import pytest
import torch

from barnraise.agent import child
from barnraise.agent.machine.units import UNITS, choose_units, find_units
from barnraise.agent.training.hardware import (
    all_hardware,
    claim_memory,
    take_hardware,
    tried_hardware,
)
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.work import Hardware
from barnraise.training.bfloat16 import has_fast_bfloat16

GB = 10**9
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


def test_a_card_that_cannot_train_gives_way_to_the_processor_and_says_so(machine):
    machine(UUIDS[:1])  # This build of torch has no CUDA, so the card's trial fails.
    crashed, tried = tried_hardware()
    for units, cause in ((crashed, "its driver crashed"), (tried, "CUDA")):
        [chosen] = choose_units("auto", units)
        assert chosen.device == "cpu"
        assert re.search(f"cuda:0. cannot train: .*{cause}.* processor trains instead", chosen.note)
        with pytest.raises(BarnraiseError, match=f"cannot train: .*{cause}"):
            choose_units("cuda", units)
    assert take_hardware("auto", None, 1).kind == "cpu"


def test_a_card_whose_trial_hangs_gives_way_to_the_processor(machine, monkeypatch):
    machine(UUIDS[:1])

    def hang(command, timeout, **_):
        raise subprocess.TimeoutExpired(command, timeout, UNITS.dump_json(next(tried_hardware())))

    monkeypatch.setattr(subprocess, "run", hang)
    monkeypatch.setattr("barnraise.agent.machine.units.version", lambda _: "2.13.0+cu130")
    [chosen] = find_units("auto")
    assert chosen.device == "cpu"
    assert "(cuda:0) cannot train" in chosen.note


def test_only_the_cards_that_can_train_are_chosen(machine):
    first, *others = machine(UUIDS)
    chosen = choose_units("auto", [first.model_copy(update={"fault": "no kernel image"}), *others])
    assert [unit.device for unit in chosen] == ["cuda:1", "cuda:2"]
    assert "(cuda:0) cannot train: no kernel image. `barnraise doctor`" in chosen[0].note


@pytest.fixture
def caps(monkeypatch):
    """The fractions that torch is told, on cards of 8 GB that have 5 free."""
    told = []
    for backend in (torch.cuda, torch.xpu):
        for name, function in {
            "current_device": lambda: 0,
            "get_device_properties": lambda _: SimpleNamespace(total_memory=8 * GB),
            "mem_get_info": lambda: (5 * GB, 8 * GB),
            "memory_reserved": lambda: 0,
        }.items():
            monkeypatch.setattr(backend, name, function)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 8 * GB)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=4 * GB))
    for backend in (torch.cuda, torch.xpu, torch.mps):
        monkeypatch.setattr(backend, "set_per_process_memory_fraction", told.append)
    return told


@pytest.mark.parametrize(("kind", "free_gb"), [("cuda", 4.7), ("xpu", 4.7), ("mps", 4)])
def test_every_kind_of_gpu_is_capped_at_what_is_free_and_allowed(caps, kind, free_gb):
    for allowed_gb, claimed_gb in ((8, free_gb), (2, 2)):
        hardware = Hardware(kind=kind, description="GPU", memory_bytes=allowed_gb * GB)
        assert claim_memory(hardware) == pytest.approx(claimed_gb * GB)
        assert caps.pop() == pytest.approx(claimed_gb / 8)


def test_integrated_graphics_that_cannot_say_what_is_free_go_by_main_memory(caps, monkeypatch):
    def refuse():
        raise RuntimeError("The device doesn't support querying the available free memory.")

    monkeypatch.setattr(torch.xpu, "mem_get_info", refuse)
    assert claim_memory(Hardware(kind="xpu", description="Iris", memory_bytes=8 * GB)) == 4 * GB


@pytest.mark.parametrize(
    ("words", "ran_out"),
    [
        ("CUDA error: out of memory", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`", True),
        ("CUDA error: HIPBLAS_STATUS_ALLOC_FAILED when calling `hipblasCreate(handle)`", True),
        ("UR backend failed. UR backend returns:39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)", True),
        ("MPS backend out of memory (MPS allocated: 5.00 GB)", True),
        ("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.", True),
        ("CUDA error: an illegal memory access was encountered", False),
        ("The device doesn't support querying the available free memory.", False),
        ("unsupported memory format option Preserve", False),
    ],
)
def test_only_a_lack_of_memory_counts_as_one(words, ran_out):
    assert child._failure(RuntimeError(words)).out_of_memory == ran_out


@pytest.mark.parametrize(
    ("chip", "fast"),
    [("gfx906", False), ("gfx1030", False), ("gfx90a:sramecc+:xnack-", True), ("gfx1100", True)],
)
def test_only_amd_chips_with_instructions_for_bfloat16_use_it(monkeypatch, chip, fast):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    card = SimpleNamespace(gcnArchName=chip)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert has_fast_bfloat16(torch.device("cuda")) == fast
