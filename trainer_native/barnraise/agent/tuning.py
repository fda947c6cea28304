"""This module decides when an agent stops to look for a faster way to train."""

_AFTER_SECONDS, _LEFT_SECONDS = 300.0, 3_600.0
"""A run is tuned after `_AFTER_SECONDS` of training here, if it has `_LEFT_SECONDS` to go.

Compiling can take minutes, so it pays only in a long run.
"""


class Tuning:
    def __init__(self, compiling: bool | None) -> None:
        """Set the rule: `compiling` True compiles after the first lease, and False never does.

        None compiles when that may pay.
        """
        self.compiles, self._at_once = compiling is not False, bool(compiling)
        self.forget()

    def forget(self) -> None:
        self._run: int | None = None
        self._seconds, self._first_progress, self._done = 0.0, 0.0, False

    def is_due(self, run: int, seconds: float, progress: float) -> bool:
        """Count a lease's training time, and return whether to tune now.

        The answer is true at most once in each stay with a run.
        """
        if run != self._run:
            self.forget()
            self._run, self._first_progress = run, progress
        made = progress - self._first_progress
        long_to_go = made > 0 and self._seconds * (1 - progress) >= _LEFT_SECONDS * made
        self._seconds += seconds  # After that, since `progress` is from before the lease.
        due = not self._done and (self._at_once or (self._seconds >= _AFTER_SECONDS and long_to_go))
        self._done |= due
        return due
