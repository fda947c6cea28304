"""A governor holds a training process to its shares and its memory, and ends one that hangs."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from barnraise.agent.errors import OutOfMemoryError, TrainerError
from barnraise.agent.limits.disk import LOG_BYTES
from barnraise.agent.limits.energy import EnergyMeter
from barnraise.agent.trainer import Trainer
from barnraise.protocol.wording import short_bytes, short_duration

STILL_SECONDS = 120.0
"""A process that owes an answer and uses no processor for so long has hung."""
SILENT_SECONDS = 3_600.0
"""A process that owes an answer for this long has hung, even if it uses the processor.

A process spins like that on a card that has locked up.
"""
_THROTTLED_TICK_SECONDS, _TICK_SECONDS = 0.04, 0.25
_ROUND_SECONDS = 2.0
_BURST_SECONDS = 0.1
_LONGEST_TICK_SECONDS = 1.0
"""A longer tick means that the machine slept, so the time beyond this is not counted."""


@dataclass(frozen=True)
class Shares:
    """Shares say how much of the machine a training process may use. None means no limit."""

    processors: float | None = None
    gpu: float | None = None
    memory_bytes: int | None = None


class _Watched:
    """This class tracks one training process, together with any processes that it starts."""

    def __init__(self, pid: int) -> None:
        self.pid, self.family = pid, [psutil.Process(pid)]
        self.suspended = False
        self.cpu_credit = self.gpu_credit = 0.0
        self.replies, self.silent_seconds, self.still_seconds = 0, 0.0, 0.0
        self._cpu_seconds: dict[int, float] = {}

    def find_family(self) -> None:
        found = [self.family[0], *self.family[0].children(recursive=True)]
        self._cpu_seconds = {p.pid: self._cpu_seconds.get(p.pid, 0) for p in found}
        self.suspend(False)
        self.family = found

    def cpu_seconds_since(self) -> float:
        before = sum(self._cpu_seconds.values())
        for process in self.family:
            with suppress(psutil.NoSuchProcess):
                self._cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
        return sum(self._cpu_seconds.values()) - before

    def memory_bytes(self) -> int:
        return sum(p.memory_info().rss for p in self.family if p.is_running())

    def suspend(self, suspended: bool) -> None:
        if suspended != self.suspended:
            self.suspended = suspended
            for process in self.family:
                with suppress(psutil.NoSuchProcess):
                    process.suspend() if suspended else process.resume()


class Governor:
    """A governor suspends the process for moments, so a share holds however long a step is."""

    def __init__(
        self, trainer: Trainer, energy: EnergyMeter, run: Callable[[], int | None]
    ) -> None:
        self._trainer, self._energy, self._run = trainer, energy, run
        self.shares = Shares()
        self._watched: _Watched | None = None
        self._cpu_seconds = self._working_seconds = self._round_seconds = 0.0
        self._own_seconds = 0.0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._govern, name="governor", daemon=True)
        self._thread.start()

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in watched.family] if (watched := self._watched) else []

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _govern(self) -> None:
        last, pause = time.monotonic(), _TICK_SECONDS
        while not self._closing.wait(pause):
            now, shares = time.monotonic(), self.shares
            with suppress(psutil.Error, OSError):
                self._tick(min(now - last, _LONGEST_TICK_SECONDS), shares)
            throttling = self._watched and (shares.processors or shares.gpu)
            last, pause = now, _THROTTLED_TICK_SECONDS if throttling else _TICK_SECONDS
        if self._watched:
            self._watched.suspend(False)
        self._energy.sample(self._run(), self._cpu_seconds, self._working_seconds)

    def _tick(self, seconds: float, shares: Shares) -> None:
        if (pid := self._trainer.pid) != (self._watched and self._watched.pid):
            self._watched = _Watched(pid) if pid else None
        if not (watched := self._watched):
            return
        used = watched.cpu_seconds_since()
        working = seconds if self._trainer.busy_with and not watched.suspended else 0.0
        self._cpu_seconds += used
        self._working_seconds += working
        self._round_seconds += seconds
        if self._round_seconds >= _ROUND_SECONDS:
            self._make_the_round(watched)

        spent = used + self._own_cost((shares.processors or 0) * seconds)
        watched.cpu_credit = _credit(watched.cpu_credit, shares.processors, seconds, spent)
        watched.gpu_credit = _credit(watched.gpu_credit, shares.gpu, seconds, working)
        watched.suspend(min(watched.cpu_credit, watched.gpu_credit) < 0)
        self._look_for_a_hang(watched, working, used)
        if shares.memory_bytes and watched.memory_bytes() > shares.memory_bytes:
            allowed = short_bytes(shares.memory_bytes)
            self._trainer.kill(OutOfMemoryError(f"Training passed the {allowed} that you allow."))

    def _own_cost(self, allowed_seconds: float) -> float:
        """Return the processor time that governing has used since the last call.

        That time comes out of the share too, but takes at most half of it, so that training goes
        on.
        """
        before, self._own_seconds = self._own_seconds, time.thread_time()
        return min(self._own_seconds - before, allowed_seconds / 2)

    def _make_the_round(self, watched: _Watched) -> None:
        """Do the chores that are too slow to do at every tick."""
        self._energy.sample(self._run(), self._cpu_seconds, self._working_seconds)
        self._cpu_seconds = self._working_seconds = self._round_seconds = 0.0
        watched.find_family()
        if self._trainer.log.stat().st_size > LOG_BYTES // 2:
            os.truncate(self._trainer.log, 0)

    def _look_for_a_hang(self, watched: _Watched, working: float, used: float) -> None:
        if watched.replies != self._trainer.replies or not self._trainer.busy_with:
            watched.replies, watched.silent_seconds = self._trainer.replies, 0.0
        watched.silent_seconds += working
        watched.still_seconds = min(
            0 if used else watched.still_seconds + working, watched.silent_seconds
        )
        if watched.still_seconds > STILL_SECONDS or watched.silent_seconds > SILENT_SECONDS:
            wait = short_duration(watched.silent_seconds)
            self._trainer.kill(
                TrainerError(f"The training process hung for {wait}, and was ended.")
            )


def _credit(credit: float, share: float | None, seconds: float, used: float) -> float:
    return min(credit + share * seconds - used, share * _BURST_SECONDS) if share else 0.0
