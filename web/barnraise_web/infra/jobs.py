"""This module runs background jobs, which a crash cannot lose.

A job is written in the transaction that makes it necessary, and deleted once it is done. A worker
claims it for a while and keeps renewing the claim. The sweep calls workers to the jobs that nobody
holds. A job can therefore run twice, and must check the state of its subject before it writes. A
job that looks its subject up, and finds it deleted, is done. Runs take turns at each kind of job.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.core.cache import cache
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Case, Q, QuerySet, When
from django.utils import timezone
from kombu.exceptions import OperationalError as BrokerError
from redis import RedisError

from barnraise_web.config.celery import app
from barnraise_web.infra import outages
from barnraise_web.infra.models import Job
from barnraise_web.infra.renewing import renewing
from barnraise_web.infra.storage import copies
from barnraise_web.infra.storage.base import DamagedBlobError

REPAIR = "repair"
_CLAIM = timedelta(seconds=12)
_MAX_BACKOFF_SECONDS = 300
ATTEMPTS = 5
_SERVICE_PAUSE_SECONDS = 3
_RUNS_REMEMBERED = 32
_CHORES_DONE = "chores-done-at"

logger = logging.getLogger(__name__)

Handler = Callable[[str], None]

_erased_at = -math.inf


class NotYetError(Exception):
    """A job raises this to ask for another turn later, when the site is not at fault."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def enqueue(task: str, subject: object, run: int | None = None) -> None:
    """Record a job, and call workers to it once the transaction commits.

    If `run` names the run that waits for the job, the job shares that run's turns and shows on its
    page.
    """
    Job.objects.get_or_create(task=task, subject=str(subject), defaults={"run": run})
    transaction.on_commit(lambda: _call_workers(task))


def order_repair(store: str, blob_hash: str) -> bool:
    """Have a blob checked, and mended if need be. Return False if that is already under way."""
    subject = f"{store} {blob_hash}"
    is_new = not Job.objects.filter(task=REPAIR, subject=subject, failures=0).exists()
    enqueue(REPAIR, subject)
    return is_new


def drop(*tasks: str, **which: object) -> None:
    """Delete the matching jobs. A job that is under way is not stopped, but is not tried again."""
    Job.objects.filter(task__in=tasks, **which).delete()


def retry_now(run: int) -> None:
    """Make a run's failed jobs due at once. Call this when the cause of their failure is gone."""
    _put_off(Job.objects.filter(run=run, failures__gt=0), 0)


def handler(
    task: str, at_once: int, give_up: Handler | None = None
) -> Callable[[Handler], Handler]:
    """Register the function that does jobs of this kind.

    No more than `at_once` such jobs run in a process, which leaves threads for other kinds. A job
    that fails is tried again for ever, unless there is a `give_up`, which is called in the
    function's place after `ATTEMPTS` failures.
    """

    def register(function: Handler) -> Handler:
        places, served = threading.Semaphore(at_once), deque[int](maxlen=_RUNS_REMEMBERED)

        @app.task(name=task, shared=False, lazy=False)
        def run() -> None:
            # Whoever gets a place works through the queue, so the others need not wait for one.
            if places.acquire(blocking=False):
                try:
                    with outages.waited_out("The site's jobs wait"):
                        while job := _claim_next(task, served):
                            spent = job.failures >= ATTEMPTS
                            _attempt(job, give_up if give_up and spent else function)
                finally:
                    places.release()

        return function

    return register


def due() -> QuerySet[Job]:
    """Return the jobs that wait for a worker.

    A job that seems to have been scheduled in the future is included, since it shows that a clock
    went back.
    """
    now = timezone.now()
    return Job.objects.filter(Q(not_before__lte=now) | Q(scheduled_at__gt=now + _CLAIM))


def sweep() -> None:
    for task in due().values_list("task", flat=True).distinct():
        _call_workers(task)


def note_chores_done() -> None:
    """Record that a tick has just ended in which the sweep and all other chores succeeded."""
    with suppress(RedisError):
        cache.set(_CHORES_DONE, timezone.now(), None)


def seconds_without_chores() -> float:
    """Return the seconds since a tick last did all its chores.

    If no such tick is on record, as after a start, the count begins with the first call.
    """
    done_at: Any = cache.get_or_set(_CHORES_DONE, timezone.now(), None)
    return float(abs(timezone.now() - done_at).total_seconds())  # The clock may have gone back.


def release_claims() -> None:
    """Make every job due at once, as a site of one process starts.

    Whoever held a claim on a job is gone by then.
    """
    _put_off(Job.objects.all(), 0)


def is_owed(task: str, subject: object) -> bool:
    return Job.objects.filter(task=task, subject=str(subject)).exists()


def is_failing(task: str, subject: object) -> bool:
    return Job.objects.filter(task=task, subject=str(subject), failures__gt=0).exists()


@contextmanager
def erasing() -> Iterator[None]:
    """Wrap the removal of rows and files that running jobs may be using.

    Only one removal may be under way at a time. A job that it disturbs can fail in any way. That
    job starts again with nothing logged, and then finds its subject gone.
    """
    global _erased_at
    before, _erased_at = _erased_at, math.inf
    try:
        yield
        before = time.monotonic()
    finally:
        _erased_at = before


def _call_workers(task: str) -> None:
    """Call workers to the jobs of this kind. If the broker is away, a later sweep calls them."""
    with suppress(BrokerError):
        app.send_task(task, expires=_CLAIM.total_seconds())


def _claim_next(task: str, served: deque[int]) -> Job | None:
    """Claim and return the oldest job of the run that has waited longest for a turn.

    `served` lists the runs that had the last turns.
    """
    places = {run: place for place, run in enumerate(served.copy(), start=1)}
    turn = Case(*(When(run=run or None, then=place) for run, place in places.items()), default=0)
    waiting = due().filter(task=task)
    # With no turns yet, `turn` is a bare 0, which PostgreSQL takes for a column's number.
    in_order = waiting.order_by(turn, "pk") if places else waiting.order_by("pk")
    while job := in_order.first():
        if _put_off(waiting.filter(pk=job.pk), _CLAIM.total_seconds()):
            served.append(job.run or 0)
            return job
    return None


def _attempt(job: Job, function: Handler) -> None:
    row, started_at = Job.objects.filter(pk=job.pk), time.monotonic()
    try:
        with renewing(lambda: _put_off(row, _CLAIM.total_seconds()), _CLAIM / 4):
            function(job.subject)
    except NotYetError as wait:
        _put_off(row, wait.seconds)
    except Exception as error:
        seconds = min(2**job.failures, _MAX_BACKOFF_SECONDS)
        cause = "its Redis is away" if isinstance(error, RedisError) else None
        if cause := cause or outages.outage_behind(error):  # No fault of the job's, so no failure.
            outages.note(f"The site's jobs wait: {cause}", error)
            _put_off(row, _SERVICE_PAUSE_SECONDS)
        elif _subject_is_gone(job, error):
            row.delete()
        elif _erased_at >= started_at:
            _put_off(row, 0)
        elif isinstance(error, DamagedBlobError):
            if order_repair(error.store, error.hash):
                logger.warning("The job '%s' waits for a repair: %s", job, error)
                _put_off(row, seconds, failures=job.failures + 1)
            else:  # A long repair must not use up its attempts.
                _put_off(row, seconds, failures=max(job.failures, 1))
        else:
            logger.exception("The job '%s' failed, and will be tried again in %d s", job, seconds)
            _put_off(row, seconds, failures=job.failures + 1)
    else:
        row.delete()
    finally:
        copies.release()


def _subject_is_gone(job: Job, error: Exception) -> bool:
    model: Any
    for model in apps.get_models():
        if isinstance(error, model.DoesNotExist):
            with suppress(ValueError, ValidationError):  # The subject is no key of that model.
                return not model._base_manager.filter(pk=job.subject).exists()
    return False


def _put_off(rows: QuerySet[Job], seconds: float, **fields: object) -> int:
    now = timezone.now()
    return rows.update(not_before=now + timedelta(seconds=seconds), scheduled_at=now, **fields)
