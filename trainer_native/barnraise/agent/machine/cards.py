"""This module asks NVIDIA's driver about a card. Other makers' cards report nothing here."""

import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pynvml

_BUSY_PERCENT = 25
_LOOK_BACK_SECONDS = 5


class Card:
    def __init__(self, uuid: str) -> None:
        self._handle: Any = None
        self._seen: set[int] | None = None
        self._own = deque[int](maxlen=100)  # The driver still reports a process just after its end.
        if uuid:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")

    def celsius(self) -> float | None:
        heat: float | None = self._ask("nvmlDeviceGetTemperature", pynvml.NVML_TEMPERATURE_GPU)
        return heat

    def joules(self) -> float | None:
        """Return the energy that the card has used since the driver was loaded, if it is known."""
        millijoules = self._ask("nvmlDeviceGetTotalEnergyConsumption")
        return None if millijoules is None else float(millijoules) / 1_000

    def is_wanted(self, own: Collection[int]) -> bool:
        """Return whether another program keeps the card busy, or has just begun to compute."""
        self._own.extend(pid for pid in own if pid not in self._own)
        processes = self._ask("nvmlDeviceGetComputeRunningProcesses") or []
        listed = {process.pid for process in processes}
        # Windows lists every program with a window, and gives no process's memory. So there, and
        # for whatever draws, only being busy counts.
        drawing = {p.pid for p in self._ask("nvmlDeviceGetGraphicsRunningProcesses") or []}
        computing = {p.pid for p in processes if p.usedGpuMemory is not None} - drawing
        since = int((time.time() - _LOOK_BACK_SECONDS) * 1e6)
        samples = self._ask("nvmlDeviceGetProcessUtilization", since) or []
        busy = {sample.pid: sample.smUtil for sample in samples if sample.pid not in self._own}
        new = set() if self._seen is None else computing - self._seen - set(own)
        self._seen = listed
        if own and listed.isdisjoint(own):
            return False  # In a container the driver has other numbers for our processes.
        return bool(new) or sum(busy.values()) >= _BUSY_PERCENT

    def _ask(self, function: str, *arguments: object) -> Any:
        with suppress(pynvml.NVMLError):
            if self._handle:
                return getattr(pynvml, function)(self._handle, *arguments)
        return None
