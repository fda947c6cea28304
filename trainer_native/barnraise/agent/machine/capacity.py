"""This module finds the processors and memory that a process may use in its container or job."""

import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.work import Hardware

_ROOT = Path("/")


def processors(root: Path = _ROOT) -> float:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [float(usable or 1)]
    for group in _groups("cpu", root):
        with suppress(ValueError):
            quota, period = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            limits.append(quota / period)
    return min(limits)


def memory_limit_bytes(root: Path = _ROOT) -> int | None:
    """Return the control groups' lowest memory limit, or None if none is below the machine's."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [limit for group in _groups("memory", root) for limit in _numbers(group, *names)]
    return min((n for n in limits if n < psutil.virtual_memory().total), default=None)


def processor_hardware() -> Hardware:
    name, listing = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        if line.startswith("model name"):
            name = line.partition(":")[2].strip()
            break
    memory = psutil.virtual_memory().total
    return Hardware(kind="cpu", description=name[:MAX_NAME_LENGTH] or "CPU", memory_bytes=memory)


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """Yield this process's control groups, in cgroup v1 or v2, and all their ancestors."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / p for p in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Return the numbers in these files of a group, without the max or -1 that means no limit."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (group / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]
