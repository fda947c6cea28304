"""Long work says how far it has come, and whoever started it may listen."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from barnraise.protocol.messages import Message
from barnraise.protocol.wording import short_bytes

_EVERY_SECONDS = 0.5


class Activity(Message):
    text: str
    share: float | None = None
    """The part that is done, if the whole is known."""

    def __str__(self) -> str:
        return self.text if self.share is None else f"{self.text}: {self.share:.0%}"


_listener = ContextVar[Callable[[Activity], None] | None]("listener", default=None)


@contextmanager
def listening(listener: Callable[[Activity], None]) -> Iterator[None]:
    """The listener hears of all that this thread reports meanwhile."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(text: str, share: float | None = None) -> None:
    if listener := _listener.get():
        listener(Activity(text=text, share=share))


class Meter:
    """It counts an inner loop's work, in bytes if there is no total, and reports now and then."""

    def __init__(self, text: str, total: float = 0, done: float = 0) -> None:
        self._text, self._total, self._done = text, total, done
        self._due = 0.0

    def add(self, amount: float) -> None:
        self._done += amount
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + _EVERY_SECONDS
        if self._total:
            report(self._text, min(self._done / self._total, 1))
        else:
            report(f"{self._text}: {short_bytes(self._done)} so far")
