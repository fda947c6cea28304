"""This module is Celery's broker for a site of one process.

Kombu's own broker in memory polls its queues, which either delays each job or keeps an idle site
busy. This one wakes the worker when a message arrives.
"""

import threading
from queue import Empty
from typing import Any

from kombu.transport import memory

_arrived = threading.Event()


class Channel(memory.Channel):
    def _put(self, queue: str, message: Any, **options: Any) -> None:
        super()._put(queue, message, **options)
        _arrived.set()


class Transport(memory.Transport):
    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        assert self.cycle
        while True:
            _arrived.clear()
            try:
                self.cycle.get(self._deliver, timeout=timeout)
                return
            except Empty:
                if not _arrived.wait(timeout):
                    raise TimeoutError from None
