"""This module keeps renewing a row that would otherwise lapse, while this process works."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.db import DatabaseError, connection


@contextmanager
def renewing(renew: Callable[[], object], every: timedelta) -> Iterator[None]:
    done = threading.Event()

    def keep_on() -> None:
        while not done.wait(every.total_seconds()):
            with suppress(DatabaseError):  # The database is busy or away. The next try may do.
                renew()
            connection.close()

    thread = threading.Thread(target=keep_on, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
