"""This module keeps virtual time."""

import heapq
import itertools
from collections.abc import Callable


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def after(self, seconds: float, event: Callable[[], object]) -> None:
        """Schedule an event for so many seconds from now.

        Events that fall at one moment happen in the order in which they were set.
        """
        heapq.heappush(self._events, (self.now + seconds, next(self._order), event))

    def advance(self) -> None:
        self.now, _, event = heapq.heappop(self._events)
        event()
