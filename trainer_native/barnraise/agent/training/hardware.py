"""This module finds what torch can train on.

Run as a program, it prints the list for a process that has no torch.
"""

import gc
from collections.abc import Iterator

import psutil
import torch

from barnraise.agent.machine.units import UNITS, Unit, choose_units, processor
from barnraise.coordination.memory import RUNTIME_BYTES
from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.work import Hardware
from barnraise.training.out_of_memory import is_out_of_memory

_DRIVER_BYTES = 300_000_000
"""This much of a card stays free for the kernels and library handles that torch does not count."""


def all_hardware() -> list[Unit]:
    """Return every unit that torch sees, best first. ROCm's cards go by the name of cuda."""
    units = []
    for kind, backend in (("cuda", torch.cuda), ("xpu", torch.xpu)):
        for index in range(backend.device_count() if backend.is_available() else 0):
            card = backend.get_device_properties(index)
            name, uuid = card.name[:MAX_NAME_LENGTH] or "GPU", str(getattr(card, "uuid", ""))
            hardware = Hardware(kind=kind, description=name, memory_bytes=card.total_memory)
            units.append(Unit(device=f"{kind}:{index}", uuid=uuid, hardware=hardware))
    if len({unit.name for unit in units}) < len(units):  # Some drivers give all the same one.
        units = [unit.model_copy(update={"uuid": ""}) for unit in units]
    if torch.backends.mps.is_available():
        memory = torch.mps.recommended_max_memory()
        hardware = Hardware(kind="mps", description="Apple GPU", memory_bytes=memory)
        units.append(Unit(device="mps", hardware=hardware))
    return [*units, processor()]


def tried_hardware() -> Iterator[list[Unit]]:
    """Try each GPU, and yield the list of units before each trial and after the last.

    A trial can crash the process, so a GPU is listed as faulty until it has passed.
    """
    units = [
        unit if unit.device == "cpu" else unit.model_copy(update={"fault": "its driver crashed"})
        for unit in all_hardware()
    ]
    for place, unit in enumerate(units[:-1]):
        yield list(units)
        units[place] = unit.model_copy(update={"fault": _fault_of(unit.device)})
    yield units


def take_hardware(wanted: str, allowed_bytes: int | None, share: float) -> Hardware:
    """Choose the wanted device for all training from now on, and return its hardware.

    The result's `memory_bytes` is as much as a model may fill.
    """
    units = [processor()]
    if wanted != "cpu":  # A device that is named has had its trial.
        units = list(tried_hardware())[-1] if wanted == "auto" else all_hardware()
    unit = choose_units(wanted, units)[0]
    hardware = unit.hardware
    memory = hardware.memory_bytes
    if hardware.is_card:
        getattr(torch, hardware.kind).set_device(unit.device)
    if allowed_bytes:
        memory = max(min(allowed_bytes - RUNTIME_BYTES, memory), 0)
    if share < 1:
        memory = int(share * min(memory, _free_bytes(hardware)))
    return hardware.model_copy(update={"memory_bytes": memory})


def claim_memory(hardware: Hardware) -> int:
    """Return how many bytes a model may fill now, and on a GPU make torch refuse to take more.

    Without that cap, Windows would spill into main memory and macOS would swap, and training would
    crawl. Running out of memory is better, because the step is then done with less.
    """
    claimed = max(min(_free_bytes(hardware), hardware.memory_bytes), 1)  # To MPS, 0 is no cap.
    if hardware.kind == "mps":
        torch.mps.set_per_process_memory_fraction(claimed / torch.mps.recommended_max_memory())
    elif hardware.is_card:
        backend = getattr(torch, hardware.kind)
        whole = backend.get_device_properties(backend.current_device()).total_memory
        backend.set_per_process_memory_fraction(claimed / whole)
    return claimed


def release_memory() -> None:
    """Give back what the last run's model held, so that it counts as free."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.xpu.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


def _free_bytes(hardware: Hardware) -> int:
    """Return how much memory other programs have left free."""
    if hardware.is_card:
        backend = getattr(torch, hardware.kind)
        try:
            return int(backend.mem_get_info()[0] + backend.memory_reserved() - _DRIVER_BYTES)
        except RuntimeError:  # Intel's integrated graphics cannot say. They use main memory.
            if hardware.kind != "xpu":
                raise
    return psutil.virtual_memory().available


def _fault_of(device: str) -> str:
    """Return why a small training step fails on the device, or an empty string if it works.

    A device that is merely full just now has no fault.
    """
    try:
        weight = torch.nn.Parameter(torch.eye(8, device=device))
        states = (weight @ weight).expand(1, 1, 8, 8)
        torch.nn.functional.scaled_dot_product_attention(states, states, states).sum().backward()
        torch.optim.AdamW([weight], fused=True).step()
        return "" if weight.isfinite().all() else "a step of training gave impossible numbers"
    except Exception as error:  # Backends raise many kinds, even AssertionError.
        words = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        return "" if is_out_of_memory(error) else words


if __name__ == "__main__":
    for found in tried_hardware():
        print(f"\n{UNITS.dump_json(found).decode()}", flush=True)
