"""The right torch for the cards."""

import pytest

from barnraise.protocol.errors import BarnraiseError
from barnraise.upkeep.installer import cards
from barnraise.upkeep.installer.builds import Build, choose_build
from barnraise.upkeep.installer.packages import Pip


def write_device(path, **files):
    (cards.SYSFS / path).mkdir(parents=True)
    for name, text in files.items():
        (cards.SYSFS / path / name).write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("answer", "build"),
    [
        ("580.65.06, 8.9, RTX 4090", "cu130"),
        ("550.54, 8.9, RTX 4090", "cu126"),
        ("580.65, 6.1, GTX 1080", "cu126"),
        ("580.65, 8.6, RTX 3060\n580.65, 6.1, GTX 1080", "cu126"),
        ("580.65, 12.0, RTX 5090", "cu130"),
        ("570.86, 12.0, RTX 5090", "cpu"),
        ("470.82, 3.7, K80", "cpu"),
        ("NVIDIA-SMI has failed", "cpu"),
    ],
)
def test_nvidia_goes_by_driver_and_capability(answer, build, stand_ins):
    stand_ins.add("nvidia-smi", f"echo '{answer}'")
    assert choose_build(cards.find_cards(), "Linux").name == build


def test_linux_lists_other_makers_cards_itself():
    def build():
        return choose_build(cards.find_cards(), "Linux").name

    write_device("bus/pci/devices/0", vendor="0x8086", device="0x9bc4", **{"class": "0x030000"})
    write_device("bus/pci/devices/1", vendor="0x8086", device="0x7d01", **{"class": "0x060000"})
    write_device("class/kfd/kfd/topology/nodes/0", properties="gfx_target_version 0")
    write_device("class/kfd/kfd/topology/nodes/1", properties="gfx_target_version 100306")
    assert build() == "cpu"
    write_device("bus/pci/devices/2", vendor="0x8086", device="0xe20b", **{"class": "0x030000"})
    assert build() == "xpu"
    write_device("class/kfd/kfd/topology/nodes/2", properties="gfx_target_version 90010")
    assert build() == "rocm7.2"


def test_windows_and_macos(stand_ins, monkeypatch):
    def requirement(system):
        monkeypatch.setattr("platform.system", lambda: system)
        return choose_build(cards.find_cards(), system).requirement

    stand_ins.add("powershell", "echo 'AMD Radeon RX 7900 XTX'")
    assert requirement("Windows") == requirement("Darwin") == "torch===2.13.0"
    stand_ins.add("powershell", "echo 'Intel(R) Arc(TM) A770 Graphics'")
    assert requirement("Windows") == "torch==2.13.0+xpu"
    stand_ins.add("nvidia-smi", "printf '581.15, 8.9, NVIDIA GeForce RTX 4070\\r\\n'")
    assert requirement("Windows") == "torch==2.13.0+cu130"


def test_the_owner_can_name_a_build():
    assert choose_build([], "Linux", "cu126").name == "cu126"
    with pytest.raises(BarnraiseError, match="one of auto, cu130, cu126, xpu, cpu"):
        choose_build([], "Windows", "rocm7.2")


def test_the_users_indexes_come_before_pytorchs(stand_ins, user, monkeypatch):
    (user / ".config/uv").mkdir(parents=True)
    (user / ".config/uv/uv.toml").write_text('[[index]]\nurl = "file:///mine"\ndefault = true')
    monkeypatch.setenv("BARNRAISE_TORCH_INDEX", "file:///mirror/")
    python = stand_ins.add("pip-python", f'echo "$PIP_INDEX_URL" >{stand_ins.folder}/index; exit 1')
    with pytest.raises(BarnraiseError, match="BARNRAISE_TORCH_INDEX can name a mirror"):
        Pip(python).install_torch(Build("cu126", "Linux"))
    own, fallback = stand_ins.calls[-2:]
    assert own.endswith("torch==2.13.0+cu126")
    assert fallback.endswith("torch==2.13.0+cu126 --index-url file:///mirror/cu126")
    assert (stand_ins.folder / "index").read_text() == "file:///mine\n"
