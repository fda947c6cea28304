"""This module counts the bytes that leave the site.

Each process adds them up in memory, and writes the counts to the database now and then.
"""

import logging
import math
import threading
import time
from collections import Counter
from datetime import date

from django.db import DatabaseError
from django.db.models import F
from django.utils import timezone

from barnraise_web.ops.retention.models import Traffic

_WRITE_SECONDS = 10
_WRITE_BYTES = 10**10
"""The counts are written at once when they reach this many bytes.

Otherwise a last burst, with no download after it, could go uncounted whatever its size.
"""

logger = logging.getLogger(__name__)


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unwritten = Counter[tuple[date, str]]()
        self._written_at = -math.inf

    def add(self, store: str, size: int) -> bool:
        """Count bytes that left a store, and return whether the caller should now call `write`.

        An inner store's bytes count for its outer store.
        """
        with self._lock:
            self._unwritten[this_month(), store.partition("/")[0]] += size
            is_old = time.monotonic() - self._written_at >= _WRITE_SECONDS
            if is_due := is_old or self._unwritten.total() >= _WRITE_BYTES:
                self._written_at = time.monotonic()
            return is_due

    def write(self) -> None:
        with self._lock:
            counts, self._unwritten = self._unwritten, Counter()
        try:
            for (month, store), size in list(counts.items()):
                row, _ = Traffic.objects.get_or_create(month=month, store=store)
                Traffic.objects.filter(pk=row.pk).update(sent_bytes=F("sent_bytes") + size)
                del counts[month, store]
        except DatabaseError as error:  # The download itself needs no database.
            logger.warning("Traffic was not written, and will be with the next: %s", error)
            with self._lock:
                self._unwritten += counts


def this_month() -> date:
    return timezone.now().date().replace(day=1)


def sent_this_month() -> dict[str, int]:
    """Return the bytes sent this month, by store, without those that visitors took."""
    return dict(Traffic.objects.filter(month=this_month()).values_list("store", "sent_bytes"))
