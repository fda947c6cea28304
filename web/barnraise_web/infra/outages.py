"""This module tells outages, which pass by themselves, from bugs, and logs them sparingly."""

import errno
import logging
import math
import random
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
import redis
from django.conf import settings
from django.db import InterfaceError, OperationalError
from psycopg_pool import PoolTimeout

from barnraise_web.infra.storage.base import StorageAwayError

DATABASE_AWAY = "its database is away"
DISK_FULL = "its disk is full"
_LEAST_FREE_BYTES = 2**20
_RETRY_SECONDS = (2, 10)
_QUIET_SECONDS = 30
_LIMIT_EXCEEDED = "54"
"""PostgreSQL's errors of this class count as operational, and yet would happen again."""

logger = logging.getLogger(__name__)

_logged_at: dict[str, float] = {}
_database_failed_at = -math.inf


class NoAnswerError(Exception):
    """The process that coordinates a run has not answered in time."""


_AWAY: dict[type[Exception], str] = {
    NoAnswerError: "the run's coordinator is busy",
    StorageAwayError: "its storage is away",
    redis.ConnectionError: "its Redis is away",
    redis.TimeoutError: "its Redis is away",
}


def outage_behind(error: BaseException) -> str | None:
    """Return the outage that caused an error, in words that anyone may read.

    Return None unless trying again later should help.
    """
    global _database_failed_at
    if cause_in_words := next((_AWAY[kind] for kind in _AWAY if isinstance(error, kind)), None):
        return cause_in_words
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DISK_FULL
    if not isinstance(error, OperationalError | InterfaceError):
        return None
    cause = error.__cause__
    if isinstance(cause, PoolTimeout):
        _database_failed_at = time.monotonic()
    if isinstance(cause, psycopg.errors.DiskFull) or "disk is full" in str(error):
        return DISK_FULL
    # SQLite says only this when it is its shared memory or its journal that has no room.
    if any(words in str(error) for words in ("disk I/O", "unable to open")) and is_disk_full():
        return DISK_FULL
    if isinstance(cause, psycopg.errors.DeadlockDetected) or "database is locked" in str(error):
        return "its database is busy"
    if isinstance(cause, psycopg.Error) and not (cause.sqlstate or "").startswith(_LIMIT_EXCEEDED):
        return DATABASE_AWAY
    return None


def is_disk_full() -> bool:
    """Return whether the disk under this process's data folder is full."""
    return shutil.disk_usage(settings.DATA_DIR).free < _LEAST_FREE_BYTES


def blame_a_full_disk() -> None:
    """Raise OSError if the disk is full, to explain why a child process has failed.

    The child's own error will not do, as libraries have many ways to say that a write failed.
    """
    if is_disk_full():
        raise OSError(errno.ENOSPC, "A child process failed while the disk was full")


@contextmanager
def waited_out(trouble: str) -> Iterator[None]:
    """Wrap work that will be called for again, so that an outage ends it with a note in the log."""
    try:
        yield
    except Exception as error:
        if not (cause := outage_behind(error)):
            raise
        note(f"{trouble}: {cause}", error)


def database_failed_at() -> float:
    """Return when this process last waited in vain for a connection, by the monotonic clock."""
    return _database_failed_at


def retry_seconds() -> int:
    """Return a random wait, so that clients who were turned away together come back apart."""
    return random.randint(*_RETRY_SECONDS)


def note(trouble: str, detail: object = "") -> None:
    """Log a warning, unless the same trouble has just been logged."""
    if (now := time.monotonic()) - _logged_at.get(trouble, -math.inf) > _QUIET_SECONDS:
        _logged_at[trouble] = now
        logger.warning("%s. %s", trouble, detail)


def is_no_outage(record: logging.LogRecord) -> bool:
    """Return whether to keep a record of beat's logger, and note an outage briefly instead.

    Beat logs a traceback for each message that it cannot send.
    """
    error = record.exc_info[1] if record.exc_info else None
    while error:  # Celery and Kombu each wrap it.
        if cause := outage_behind(error):
            note(f"Beat waits: {cause}", error)
            return False
        error = error.__cause__ or error.__context__
    return True
