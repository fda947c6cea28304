"""The site's word to stop. It holds until the agent next asks for work, and is answered then."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from barnraise.agent.trainer import Trainer

_ALL = None


class Brake:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.patience_seconds = 2.0
        """After a halt, how long a step may take to end by itself."""
        self._ended: set[int] = set()
        self._halted: set[int | None] = set()
        self._working_on: int | None = None

    def release(self) -> None:
        self._ended, self._halted = set(), set()

    def end_lease(self, run: int) -> None:
        self._ended.add(run)

    def halt(self, run: int | None) -> None:
        self._halted.add(run)
        deadline = threading.Timer(self.patience_seconds, self._enforce)
        deadline.daemon = True
        deadline.start()

    def is_halted(self, run: int) -> bool:
        return bool({run, _ALL} & self._halted)

    def allows_lease(self, run: int) -> bool:
        return run not in self._ended and not self.is_halted(run)

    @contextmanager
    def watching(self, run: int) -> Iterator[None]:
        self._working_on = run
        try:
            yield
        finally:
            self._working_on = None

    def _enforce(self) -> None:
        if (run := self._working_on) is not None and self.is_halted(run):
            self._trainer.kill()
