"""Having every process of the site leave its blobs in place for a while."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.db import DatabaseError, connection
from django.utils import timezone

from barnraise_web.runs.models import Hold

_LIFE = timedelta(minutes=5)


@contextmanager
def holding() -> Iterator[None]:
    Hold.objects.filter(until__lt=timezone.now() - _LIFE).delete()
    hold, done = Hold.objects.create(until=timezone.now() + _LIFE), threading.Event()

    def renew() -> None:
        while not done.wait(_LIFE.total_seconds() / 5):
            with suppress(DatabaseError):  # The next try may do.
                hold.until = timezone.now() + _LIFE
                hold.save()
            connection.close()

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with suppress(DatabaseError):  # It lapses by itself.
            hold.delete()
