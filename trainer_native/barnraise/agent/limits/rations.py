"""This module works out a device's part of what the settings allow."""

import math
from dataclasses import dataclass

import psutil

from barnraise.agent.folders import Slot
from barnraise.agent.limits.governor import Shares
from barnraise.agent.machine.capacity import memory_limit_bytes, processors
from barnraise.agent.machine.units import Unit
from barnraise.agent.orders import Setup
from barnraise.protocol.preferences import GB, Preferences
from barnraise.protocol.work import Allowance


@dataclass(frozen=True)
class Capacity:
    """Capacity is what the machine offers, or the container or job that the agent is in."""

    processors: float
    memory_limit_bytes: int | None
    devices: int
    threads: int | None
    """Each device gets this many threads, if the volunteer has fixed that in place of a share."""

    @classmethod
    def here(cls, devices: int, threads: int | None) -> "Capacity":
        return cls(processors(), memory_limit_bytes(), devices, threads)


@dataclass(frozen=True)
class Ration:
    setup: Setup
    shares: Shares
    allowance: Allowance


def ration_for(
    unit: Unit, slot: Slot, settings: Preferences, capacity: Capacity, other_agents: int
) -> Ration:
    processors = capacity.processors * settings.cpu_percent / 100 / capacity.devices
    threads = capacity.threads or math.ceil(processors)
    processors /= 1 + other_agents
    limits = filter(None, [int(settings.memory_gb * GB), capacity.memory_limit_bytes])
    main_memory = min((limit // capacity.devices for limit in limits), default=None)
    memory = int(settings.gpu_memory_gb * GB) or None if unit.hardware.is_card else main_memory
    whole_share = psutil.virtual_memory().total // capacity.devices
    beside_card = min(main_memory or whole_share, whole_share)
    on_gpu = unit.hardware.kind != "cpu"
    return Ration(
        Setup(
            device=unit.device,
            unit=unit.name,
            threads=threads,
            memory_bytes=memory,
            low_priority=settings.low_priority,
            scratch=slot.scratch,
        ),
        Shares(
            processors=processors if processors < threads and not capacity.threads else None,
            gpu=settings.gpu_percent / 100 if on_gpu and settings.gpu_percent < 100 else None,
            memory_bytes=main_memory,
        ),
        Allowance(
            memory_bytes=memory,
            main_memory_bytes=beside_card if unit.hardware.is_card else None,
            disk_bytes=int(settings.disk_gb * GB),
            projects=settings.projects,
        ),
    )
