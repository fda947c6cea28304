"""This module queues callers for a few threads, so the urgent go first and none waits long."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from enum import IntEnum


class Urgency(IntEnum):
    """An urgency sets a caller's turn in the queue. The lowest value is served first."""

    FINISHED_WORK = 0
    USUAL = 1
    NEW_WORK = 2


class NoRoomError(Exception):
    """The queue is too long, so none of the caller's work was begun."""


class Admission:
    """An admission hands out a fixed number of places. Only one event loop may use it."""

    def __init__(self, places: int, patience_seconds: dict[Urgency, float]) -> None:
        self._free, self._patience_seconds = places, patience_seconds
        self._lines = {urgency: deque[tuple[float, asyncio.Future[None]]]() for urgency in Urgency}

    @asynccontextmanager
    async def place(self, urgency: Urgency = Urgency.USUAL) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            await self._wait(urgency)
        try:
            yield
        finally:
            self._pass_on()

    async def _wait(self, urgency: Urgency) -> None:
        line, patience, now = (
            self._lines[urgency],
            self._patience_seconds[urgency],
            time.monotonic(),
        )
        # Behind one who has used up half of that, a newcomer would most likely wait in vain.
        if line and now - line[0][0] > patience / 2:
            raise NoRoomError
        called = asyncio.get_running_loop().create_future()
        line.append(entry := (now, called))
        try:
            await asyncio.wait([called], timeout=patience)
        except asyncio.CancelledError:
            if called.done():
                self._pass_on()
            raise
        finally:
            if not called.done():
                line.remove(entry)
        if not called.done():
            raise NoRoomError

    def _pass_on(self) -> None:
        if line := next(filter(None, self._lines.values()), None):
            line.popleft()[1].set_result(None)
        else:
            self._free += 1
