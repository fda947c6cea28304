"""What torch can train on. As a program, it lists that for a process that has no torch."""

import gc

import psutil
import torch

from barnraise.agent.machine.units import UNITS, Unit, choose_units, processor
from barnraise.coordination.memory import RUNTIME_BYTES
from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.work import Hardware


def all_hardware() -> list[Unit]:
    """Best first. ROCm's cards go by the name of cuda."""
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


def take_hardware(wanted: str, allowed_bytes: int | None, share: float) -> Hardware:
    """Train on that from now on. The result has as much memory as a model may fill."""
    unit = processor() if wanted == "cpu" else choose_units(wanted, all_hardware())[0]
    hardware = unit.hardware
    memory = hardware.memory_bytes
    if hardware.is_card:
        getattr(torch, hardware.kind).set_device(unit.device)
    if allowed_bytes:
        memory = max(min(allowed_bytes - RUNTIME_BYTES, memory), 0)
        if hardware.kind == "cuda":
            torch.cuda.set_per_process_memory_fraction(memory / hardware.memory_bytes)
    if share < 1:
        memory = int(share * min(memory, free_bytes(hardware)))
    return hardware.model_copy(update={"memory_bytes": memory})


def free_bytes(hardware: Hardware) -> int:
    """What other programs have left."""
    if hardware.is_card:
        free: int = getattr(torch, hardware.kind).mem_get_info()[0]
    else:
        free = psutil.virtual_memory().available
    return min(free, hardware.memory_bytes)


def release_memory() -> None:
    """Give back what the last run's model held, so that it counts as free."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.xpu.empty_cache()


if __name__ == "__main__":
    print(f"\n{UNITS.dump_json(all_hardware()).decode()}")
