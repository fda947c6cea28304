"""This module finds the machine's graphics cards without torch."""

import platform
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

SYSFS = Path("/sys")
_NVIDIA_QUERY = ("--query-gpu=driver_version,compute_cap,name", "--format=csv,noheader")
_WSL_NVIDIA_SMI = "/usr/lib/wsl/lib/nvidia-smi"
_NVIDIA, _INTEL = "0x10de", "0x8086"
_ARC_FAMILIES = ("0x0b", "0x56", "0x64", "0x7d", "0xb0", "0xe2")
"""These prefixes of PCI ids mark Intel's Max series, Arc A and B, and Core Ultra's graphics."""
_ANSWER_SECONDS = 30


@dataclass(frozen=True)
class Card:
    maker: Literal["nvidia", "amd", "intel", "apple"]
    name: str
    driver: int = 0
    """This is the major version of NVIDIA's driver, or 0 if the driver does not answer."""
    capability: float = 0
    """This is an NVIDIA card's compute capability."""
    target: str = ""
    """This is an AMD card's architecture, such as gfx1100."""


def find_cards() -> list[Card]:
    if platform.system() == "Darwin":
        return [Card("apple", "Apple GPU")]
    others = _windows_cards() if platform.system() == "Windows" else _amd_cards() + _pci_cards()
    if nvidia := _nvidia_cards():
        return nvidia + [card for card in others if card.maker != "nvidia"]
    return others


def _nvidia_cards() -> list[Card]:
    answer = _output("nvidia-smi", *_NVIDIA_QUERY) or _output(_WSL_NVIDIA_SMI, *_NVIDIA_QUERY)
    return [
        Card("nvidia", name.strip(), int(driver), float(capability))
        for driver, capability, name in re.findall(r"(?m)^(\d+)[\d.]*, (\d+\.\d+), (.+)$", answer)
    ]


def _amd_cards() -> list[Card]:
    """Return the AMD cards that the kernel's own driver lists.

    ROCm need not be installed, because torch brings it.
    """
    cards = []
    for node in sorted(SYSFS.glob("class/kfd/kfd/topology/nodes/*/properties")):
        if found := re.search(r"gfx_target_version ([1-9]\d*)", _text(node)):
            number = int(found[1])
            target = f"gfx{number // 10_000}{number // 100 % 100:x}{number % 100:x}"
            cards.append(Card("amd", f"AMD {target}", target=target))
    return cards


def _pci_cards() -> list[Card]:
    cards = []
    for device in sorted(SYSFS.glob("bus/pci/devices/*")):
        if _text(device / "class").startswith("0x03"):
            vendor = _text(device / "vendor")
            if vendor == _NVIDIA:
                cards.append(Card("nvidia", "NVIDIA card"))
            elif vendor == _INTEL and _text(device / "device").startswith(_ARC_FAMILIES):
                cards.append(Card("intel", "Intel Arc"))
    return cards


def _windows_cards() -> list[Card]:
    query = "(Get-CimInstance Win32_VideoController).Name"
    cards = []
    for name in _output("powershell", "-NoProfile", "-Command", query).splitlines():
        if "NVIDIA" in name:
            cards.append(Card("nvidia", name))
        elif re.search(r"Intel.*\bArc\b", name):
            cards.append(Card("intel", name))
        elif "Radeon RX" in name:
            cards.append(Card("amd", name))
    return cards


def _output(*command: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    return ""


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
