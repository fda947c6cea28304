"""What only PostgreSQL shows of a run's lock."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from barnraise_web.runs.services.locking import locked
from tests.e2e.processes import wait_for


@pytest.mark.production
@pytest.mark.django_db(transaction=True)
def test_whoever_waited_for_the_lock_sees_the_head_that_was_published_meanwhile(run):
    def read_head():
        try:
            with locked(run.pk) as later:
                return later.newest.number
        finally:
            connection.close()

    def is_blocking():
        with connection.cursor() as cursor:
            cursor.execute(
                "select 1 from pg_locks where not granted"
                " and pg_backend_pid() = any(pg_blocking_pids(pid))"
            )
            return cursor.fetchone()

    with ThreadPoolExecutor(1) as other:
        with locked(run.pk) as current:
            current.head = current.versions.create(number=1, hash="1" * 64, check_loss=1)
            current.save(update_fields=["head"])
            reading = other.submit(read_head)
            wait_for(is_blocking, "the other thread to wait for the lock")
        assert reading.result() == 1
