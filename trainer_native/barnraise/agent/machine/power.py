"""This module reads the battery, and the processor's temperature and energy counters."""

from contextlib import suppress
from pathlib import Path

import psutil

_PROCESSOR_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu_thermal", "amdgpu")


def is_on_battery() -> bool:
    battery = psutil.sensors_battery()
    return bool(battery and battery.power_plugged is False)


def celsius() -> float | None:
    """Return the hottest processor's temperature, or None. Only Linux and the BSDs report it."""
    sensors = psutil.sensors_temperatures() if hasattr(psutil, "sensors_temperatures") else {}
    readings = [entry.current for name in _PROCESSOR_SENSORS for entry in sensors.get(name, [])]
    return max(readings, default=None)


class ProcessorEnergy:
    """This class reads Linux's RAPL energy counters, which most systems let only root read."""

    def __init__(self, folder: Path = Path("/sys/class/powercap")) -> None:
        zones = folder.glob("intel-rapl:*")
        self._packages = [zone for zone in zones if _read(zone / "name").startswith("package")]
        self._last = self._microjoules()

    def joules_since(self) -> float | None:
        """Return the energy that all the processors have used since the last call, or None."""
        before, self._last = self._last, self._microjoules()
        if not (before and self._last):
            return None
        pairs = zip(before, self._last, strict=True)
        return sum((new - old) % span for (old, _), (new, span) in pairs) / 1e6

    def _microjoules(self) -> list[tuple[int, int]]:
        with suppress(ValueError):
            return [
                (int(_read(zone / "energy_uj")), int(_read(zone / "max_energy_range_uj")) + 1)
                for zone in self._packages
            ]
        return []


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
