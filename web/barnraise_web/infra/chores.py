"""This module calls for a chore when its cause has happened, or when its time has come.

A chore looks in the database for what is left to do, so calling for it too often does no harm, and
one call stands for any number. Calls wait in this process's memory. The slow sweep in
`jobs/tasks.py`, which also lists the chores, makes up for those that a crash loses.
"""

import logging
import math
import threading
import time
from functools import cache

from django.db import transaction
from kombu.exceptions import OperationalError as BrokerError

from barnraise_web.config.celery import app

ALL = "do_chores"
"""This name calls for every chore that someone may be waiting for."""
WATCH_SECONDS = 0.5
"""A chore looks this often while something rare is under way, which many causes can move on."""
RETRY_SECONDS = 2.0
_EXPIRY_SECONDS = 30

logger = logging.getLogger(__name__)


def call(chore: str, within_seconds: float = 0) -> None:
    """Have a worker do the named chore, at most this long after the transaction commits.

    The longer a chore may wait, the more causes share one turn of it.
    """
    transaction.on_commit(lambda: set_timer(chore, within_seconds))


def set_timer(chore: str, seconds: float) -> None:
    """Call for the chore in this many seconds, unless it is called for sooner already."""
    _timers().set(chore, time.monotonic() + seconds)


class Timers:
    """This class keeps the earliest time for each task, and sends the task when that comes."""

    def __init__(self) -> None:
        self.times: dict[str, float] = {}
        self._changed = threading.Condition()

    def set(self, task: str, at: float) -> None:
        with self._changed:
            if at < self.times.get(task, math.inf):
                self.times[task] = at
                self._changed.notify()

    def send_next(self) -> None:
        task = self._await_next()
        try:
            app.send_task(task, expires=_EXPIRY_SECONDS)
        except Exception as error:
            if not isinstance(error, BrokerError):  # Beat notes that the broker is away.
                logger.exception("The chore %s could not be called for", task)
            self.set(task, time.monotonic() + RETRY_SECONDS)

    def keep_sending(self) -> None:
        while True:
            self.send_next()

    def _await_next(self) -> str:
        with self._changed:
            while True:
                self._changed.wait_for(lambda: self.times)
                task = min(self.times, key=self.times.__getitem__)
                if (seconds := self.times[task] - time.monotonic()) <= 0:
                    del self.times[task]
                    return task
                self._changed.wait(seconds)


@cache
def _timers() -> Timers:
    timers = Timers()
    threading.Thread(target=timers.keep_sending, name="timers", daemon=True).start()
    return timers
