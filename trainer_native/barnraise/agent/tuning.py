"""When an agent stops to look for a faster way to train."""

_AFTER_SECONDS, _LEFT_SECONDS = 300.0, 3_600.0
"""Compiling can take minutes, so a run must have proved long, and have long to go."""


class Tuning:
    def __init__(self, compiling: bool | None) -> None:
        """True compiles after the first lease, False never, and None when it may pay."""
        self.compiles, self._at_once = compiling is not False, bool(compiling)
        self.forget()

    def forget(self) -> None:
        self._run: int | None = None
        self._seconds, self._first_progress, self._done = 0.0, 0.0, False

    def is_due(self, run: int, seconds: float, progress: float) -> bool:
        """Count a lease's training. This is true at most once in each stay with a run."""
        if run != self._run:
            self.forget()
            self._run, self._first_progress = run, progress
        made = progress - self._first_progress
        long_to_go = made > 0 and self._seconds * (1 - progress) >= _LEFT_SECONDS * made
        self._seconds += seconds  # After that, since `progress` is from before the lease.
        due = not self._done and (self._at_once or (self._seconds >= _AFTER_SECONDS and long_to_go))
        self._done |= due
        return due
