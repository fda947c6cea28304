"""A back-off makes the wait longer after each failure."""

import random

_FIRST_SECONDS = 0.5
_LONGEST_SECONDS = 300.0


class Backoff:
    def __init__(self) -> None:
        self._seconds = _FIRST_SECONDS

    def reset(self) -> None:
        self._seconds = _FIRST_SECONDS

    def next_seconds(self) -> float:
        """Return the next wait, with jitter so that devices do not all return to a site at once."""
        seconds, self._seconds = self._seconds, min(1.5 * self._seconds, _LONGEST_SECONDS)
        return seconds * random.uniform(0.5, 1)
