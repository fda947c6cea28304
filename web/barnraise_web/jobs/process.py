"""This module keeps the site's own training processes, which are like an agent's."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
from django.conf import settings

from barnraise.agent.errors import TrainerError, YieldedError
from barnraise.agent.orders import Setup
from barnraise.agent.trainer import Trainer
from barnraise_web.infra import outages

_IDLE_SECONDS = 120.0
_NICENESS = 5  # No round waits for it.


class Process:
    """A training process takes seconds to start, so it stays for a while after it was used."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._trainer: Trainer | None = None
        self._is_ready = False
        self._lock, self._used_at = threading.RLock(), 0.0

    @contextmanager
    def borrowed(self) -> Iterator[Trainer]:
        with self._lock:
            try:
                yield self._started()
            except (TrainerError, YieldedError):
                self._stop()
                outages.blame_a_full_disk()
                raise
            finally:
                self._used_at = time.monotonic()

    @contextmanager
    def reserved(self) -> Iterator[bool]:
        """Yield whether the process is free. If so, only this thread can borrow it meanwhile."""
        is_free = self._lock.acquire(blocking=False)
        try:
            yield is_free
        finally:
            if is_free:
                self._lock.release()

    def rest_if_idle(self) -> None:
        with self.reserved() as is_free:
            if is_free and time.monotonic() - self._used_at > _IDLE_SECONDS:
                self._stop()

    def warm_up(self) -> None:
        """Have the process load its libraries now, since it will soon be borrowed."""
        with self.reserved() as is_free:
            if is_free:
                self._launched()
                self._used_at = time.monotonic()

    def _launched(self) -> Trainer:
        if not self._trainer:
            trainer = Trainer(settings.DATA_DIR / f"{self._name}.log")
            trainer.launch(Setup(threads=settings.WORK_THREADS))
            self._trainer, self._is_ready = trainer, False
        return self._trainer

    def _started(self) -> Trainer:
        trainer = self._launched()
        if not self._is_ready:
            assert trainer.setup
            trainer.await_ready(trainer.setup)
            self._is_ready = True
            if os.name == "posix":
                with suppress(psutil.Error):
                    psutil.Process(trainer.pid).nice(_NICENESS)
        return trainer

    def _stop(self) -> None:
        if self._trainer:
            self._trainer.stop()
        self._trainer = None


INSPECTIONS = Process("inspections")
PLAYGROUND = Process("playground")
"""The playground has its own process, so that a visitor does not wait for an audit."""
_SPARE = Process("preparing")


@contextmanager
def borrowed_for_preparing() -> Iterator[Trainer]:
    """Lend the inspections' process if it is free, and otherwise a spare one.

    A new run thus does not wait for another's evaluations and audits, which can take hours.
    """
    with (
        INSPECTIONS.reserved() as is_free,
        (INSPECTIONS if is_free else _SPARE).borrowed() as trainer,
    ):
        yield trainer


def rest_idle_processes() -> None:
    for process in (INSPECTIONS, PLAYGROUND, _SPARE):
        process.rest_if_idle()
