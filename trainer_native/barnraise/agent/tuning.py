"""When an agent stops to look for a faster way to train."""

_AFTER_SECONDS = 300.0
"""Compiling can take a minute, so it waits until a run has proved long enough to repay that."""


class Tuning:
    def __init__(self, compiling: bool | None) -> None:
        """True compiles after the first lease, False never, and None when it may pay."""
        self.compiles = compiling is not False
        self._after_seconds = 0.0 if compiling else _AFTER_SECONDS
        self.forget()

    def forget(self) -> None:
        self._run: int | None = None
        self._seconds, self._done = 0.0, False

    def is_due(self, run: int, seconds: float) -> bool:
        """Count a lease's training. This is true once in each stay with a run."""
        if run != self._run:
            self.forget()
        self._run, self._seconds = run, self._seconds + seconds
        due = not self._done and self._seconds >= self._after_seconds
        self._done |= due
        return due
