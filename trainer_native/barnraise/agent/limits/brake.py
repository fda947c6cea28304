"""A brake holds every reason to stop work early: the volunteer's, the machine's and the site's."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from barnraise.agent.errors import YieldedError
from barnraise.agent.trainer import Trainer

_ALL = None


class Leaving(IntEnum):
    NO = 0
    AFTER_LEASE = 1
    NOW = 2
    """The device leaves at once, and hands in the steps that are done."""


class Brake:
    """A brake says whether work may go on.

    The site's order to stop holds until the agent next asks for work, when the site's answer takes
    its place.
    """

    def __init__(self) -> None:
        self.leaving = Leaving.NO
        self.yielding: str | None = None
        """This is the reason why the device is giving way, or None if it is not."""
        self.patience_seconds = 2.0
        """After a halt, a step has this long to end by itself before its process is killed."""
        self._ended: set[int] = set()
        self._halted: set[int | None] = set()
        self._working_on: int | None = None

    @property
    def is_on(self) -> bool:
        """Return whether work must stop now, whichever run it is for."""
        return bool(self.yielding) or self.leaving == Leaving.NOW

    def check(self) -> None:
        if self.is_on or self.leaving:
            raise YieldedError("The download was stopped.")

    def release(self) -> None:
        self._ended, self._halted = set(), set()

    def end_lease(self, run: int) -> None:
        self._ended.add(run)

    def halt(self, run: int | None, trainer: Trainer) -> None:
        if run not in self._halted:
            self._halted.add(run)
            deadline = threading.Timer(self.patience_seconds, self._enforce, [trainer])
            deadline.daemon = True
            deadline.start()

    def allows_inspection(self, run: int) -> bool:
        return not (self.is_on or self._is_halted(run))

    def allows_lease(self, run: int) -> bool:
        return run not in self._ended and self.allows_inspection(run)

    @contextmanager
    def watching(self, run: int) -> Iterator[None]:
        self._working_on = run
        try:
            yield
        finally:
            self._working_on = None

    def _is_halted(self, run: int) -> bool:
        return bool({run, _ALL} & self._halted)

    def _enforce(self, trainer: Trainer) -> None:
        if (run := self._working_on) is not None and self._is_halted(run):
            trainer.kill(YieldedError("The operator has stopped the run."))
