"""This module counts the energy that a device spends on each run.

The energy is measured where the hardware reports it, and estimated elsewhere.
"""

import threading
from collections import defaultdict

import psutil

from barnraise.agent.machine.cards import Card
from barnraise.agent.machine.power import ProcessorEnergy
from barnraise.protocol.devices import MAX_ENERGY_ROWS, EnergyUsed

_WATTS_A_PROCESSOR = 8.0
_WATTS_A_GPU = {"cpu": 0.0, "mps": 20.0}
_WATTS_A_CARD = 200.0


class EnergyMeter:
    def __init__(self, kind: str, card: Card, processors: ProcessorEnergy) -> None:
        self._kind, self._card, self._processors = kind, card, processors
        self._card_joules, self._busy_seconds = card.joules(), _all_busy_seconds()
        self._lock = threading.Lock()
        self._unreported = defaultdict[tuple[int, bool], float](float)

    def sample(self, run: int | None, cpu_seconds: float, working_seconds: float) -> None:
        """Add the energy used since the last sample to the run's count.

        `cpu_seconds` and `working_seconds` are the device's own times since that sample.
        """
        card_before, self._card_joules = self._card_joules, self._card.joules()
        busy_before, self._busy_seconds = self._busy_seconds, _all_busy_seconds()
        processors = self._processors.joules_since()
        if run is None or not working_seconds:
            return
        if processors is None:
            self._add(run, _WATTS_A_PROCESSOR * cpu_seconds, measured=False)
        elif cpu_seconds:  # Shared out among all programs by their time.
            share = cpu_seconds / max(self._busy_seconds - busy_before, cpu_seconds)
            self._add(run, share * processors, measured=True)
        if card_before is None or self._card_joules is None:
            watts = _WATTS_A_GPU.get(self._kind, _WATTS_A_CARD)
            self._add(run, watts * working_seconds, measured=False)
        else:
            self._add(run, self._card_joules - card_before, measured=True)

    def unreported(self) -> list[EnergyUsed]:
        with self._lock:
            rows = list(self._unreported.items())[:MAX_ENERGY_ROWS]
        return [EnergyUsed(run=run, measured=how, joules=joules) for (run, how), joules in rows]

    def note_reported(self, rows: list[EnergyUsed]) -> None:
        with self._lock:
            for row in rows:
                self._unreported[row.run, row.measured] -= row.joules
                if self._unreported[row.run, row.measured] <= 0:
                    del self._unreported[row.run, row.measured]

    def _add(self, run: int, joules: float, measured: bool) -> None:
        if joules > 0:
            with self._lock:
                self._unreported[run, measured] += joules


def _all_busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.system + getattr(times, "nice", 0.0)
