"""This module checks that this process can reach its services, and that the site's work goes on."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import cache as remembered

from django.conf import settings
from django.core.cache import cache
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from barnraise.protocol.wording import short_duration
from barnraise_web.infra import identity, jobs
from barnraise_web.infra.blobs import Store, scratch_folder
from barnraise_web.ops.monitoring.selectors import Cause, stuck_runs

logger = logging.getLogger(__name__)

_FRESH_SECONDS = 2
_SECONDS_WITHOUT_CHORES = 60


class Readiness:
    """This class runs the readiness checks, and keeps their results for a moment.

    Anyone may ask for them, so one thread checks at a time, and the others get the last results.
    """

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._results: dict[str, bool] = {}
        self._fresh_until = 0.0
        self.stuck = Counter[Cause]()
        """This counts the runs that were stuck at the last check, by cause."""

    def results(self) -> dict[str, bool]:
        if self._turn.acquire(blocking=not self._results):
            try:
                if time.monotonic() >= self._fresh_until:
                    self._results = self._check()
                    self._fresh_until = time.monotonic() + _FRESH_SECONDS
            finally:
                self._turn.release()
        return self._results

    def _check(self) -> dict[str, bool]:
        results = {"database": self._passes("database", check_database)}
        if results["database"]:
            results["migrations"] = self._passes("migrations", _check_migrations)
        if settings.REDIS_URL:
            results["redis"] = self._passes("redis", _check_redis)
        results["storage"] = self._passes("storage", _check_storage)
        results["disk"] = self._passes("disk", _check_disk)
        if results.get("migrations") and results["storage"] and results["disk"]:
            results["identity"] = self._passes("identity", identity.establish)
        if results.get("migrations"):
            if results.get("redis", True):
                results["chores"] = self._passes("chores", _check_chores)
            results["runs"] = self._passes("runs", self._check_runs)
        return results

    def _check_runs(self) -> None:
        stuck = stuck_runs()
        self.stuck = Counter(each.cause for each in stuck)
        if first := next((each for each in stuck if each.cause.lies_with_the_site), None):
            raise RuntimeError(f"run {first.run.pk} is stuck ({first.cause})")

    def _passes(self, name: str, check: Callable[[], None]) -> bool:
        """Return whether a check passes.

        A failure's cause may name a host or a user, so it goes only to the log.
        """
        try:
            check()
        except Exception as error:
            if self._results.get(name, True):
                logger.error("Not ready, for the check '%s' failed: %s", name, error)
            return False
        return True


READINESS = Readiness()


def check_database() -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")


@remembered  # A failure is not, and once it passes it holds for as long as this code runs.
def _check_migrations() -> None:
    executor = MigrationExecutor(connection)
    if plan := executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise RuntimeError(f"{plan[0][0]} is not applied")


def _check_chores() -> None:
    if (seconds := jobs.seconds_without_chores()) > _SECONDS_WITHOUT_CHORES:
        raise RuntimeError(f"no sweep has done all its chores for {short_duration(seconds)}")


def _check_redis() -> None:
    cache.set("readiness", True, 60)


def _check_storage() -> None:
    """List a store, since a HEAD cannot tell a missing bucket from a missing key."""
    Store("readiness").is_empty()


def _check_disk() -> None:
    with scratch_folder() as folder:
        (folder / "probe").write_bytes(b"probe")
