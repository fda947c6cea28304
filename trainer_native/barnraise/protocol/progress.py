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
    """This part of the work is done. The share is None if the whole is not known."""

    def __str__(self) -> str:
        return self.text if self.share is None else f"{self.text}: {self.share:.0%}"


_listener = ContextVar[Callable[[Activity], None] | None]("listener", default=None)


@contextmanager
def listening(listener: Callable[[Activity], None]) -> Iterator[None]:
    """Pass all that this thread reports within the block to the listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(text: str, share: float | None = None) -> None:
    if listener := _listener.get():
        listener(Activity(text=text, share=share))


class Meter:
    """A meter counts an inner loop's work, and reports it now and then.

    With no total, the count is in bytes.
    """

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
