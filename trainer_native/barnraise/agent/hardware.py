"""Choosing what to train on. For the training process only."""

import gc
import platform
from pathlib import Path

import psutil
import torch

from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.work import Hardware


def choose_hardware(wanted: str) -> Hardware:
    """`wanted` is cuda, mps, cpu, or auto for the first of those that this machine has."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    kind = next(name for name in present if present[name]) if wanted == "auto" else wanted
    if not present[kind]:
        raise BarnraiseError(
            f"torch {torch.__version__} finds no {kind} device here. Leave out --device."
        )
    if kind == "cuda":
        card = torch.cuda.get_device_properties(0)
        name, memory = card.name, card.total_memory
    elif kind == "mps":
        name, memory = "Apple GPU", torch.mps.recommended_max_memory()
    else:
        name, memory = _processor_name(), psutil.virtual_memory().total
    return Hardware(kind=kind, description=name[:MAX_NAME_LENGTH], memory_bytes=memory)


def free_bytes(hardware: Hardware) -> int:
    """What other programs have left."""
    if hardware.is_card:
        return torch.cuda.mem_get_info()[0]
    return min(psutil.virtual_memory().available, hardware.memory_bytes)


def release_memory() -> None:
    """Give back what the last run's model held, so that it counts as free."""
    gc.collect()
    torch.cuda.empty_cache()


def _processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip() or "CPU"
    return platform.processor() or platform.machine() or "CPU"
