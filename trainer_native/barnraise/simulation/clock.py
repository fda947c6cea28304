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
        self.at(self.now + seconds, event)

    def at(self, time: float, event: Callable[[], object]) -> None:
        heapq.heappush(self._events, (time, next(self._order), event))

    def advance(self) -> None:
        self.now, _, event = heapq.heappop(self._events)
        event()
