"""This module reads the state of the whole site, for the operator's page and for metrics."""

import shutil
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from django.conf import settings
from django.db.models import Count, Exists, Min, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone

from barnraise.coordination.states import RoundState
from barnraise.protocol.resources import STOPPED, RunState
from barnraise_web.accounts.models import Device
from barnraise_web.config.celery import QUEUES, queue_of
from barnraise_web.infra import jobs
from barnraise_web.infra.models import Job
from barnraise_web.ops.retention.models import Stock
from barnraise_web.projects import quotas
from barnraise_web.projects.models import Action
from barnraise_web.runs.models import LostBlob, Round, Run
from barnraise_web.runs.selectors.access import stopped_runs
from barnraise_web.runs.selectors.progress import present_participants

_LARGE_FIELDS = ("recipe", "plan_data", "shapes", "hidden_matrices")
_RUN_STORE = "run-"
_LARGEST = 10


@dataclass
class Queue:
    name: str
    owed: int = 0
    failing: int = 0
    waited_seconds: float = 0
    """This is the longest that a job has been due with no worker taking it."""
    failing_tasks: list[str] = field(default_factory=list)


class Cause(StrEnum):
    LOST = "lost"
    FAILING = "failing"
    UNATTENDED = "unattended"
    PREPARING = "preparing"
    MERGING = "merging"
    FINISHING = "finishing"
    NO_DEVICES = "no_devices"
    NO_UPDATES = "no_updates"

    @property
    def lies_with_the_site(self) -> bool:
        """Return whether the site is to blame for this cause.

        The other causes may be no fault at all, or are in the hands of volunteers and scientists.
        """
        return self in (Cause.LOST, Cause.FAILING, Cause.UNATTENDED, Cause.MERGING)


@dataclass(frozen=True)
class StuckRun:
    run: Run
    since: datetime
    cause: Cause


def queues() -> list[Queue]:
    now, found = timezone.now(), {name: Queue(name) for name in QUEUES}
    rows = Job.objects.values_list("task").annotate(
        owed=Count("pk"), failing=Count("pk", filter=Q(failures__gt=0)), due=Min("not_before")
    )
    for task, owed, failing, due in rows.order_by("task"):
        queue = found[queue_of(task)]
        queue.owed += owed
        queue.failing += failing
        queue.waited_seconds = max(queue.waited_seconds, (now - due).total_seconds())
        if failing:
            queue.failing_tasks.append(task)
    return list(found.values())


def devices_present() -> int:
    return Device.objects.filter(present_until__gt=timezone.now()).count()


def runs_by_state() -> dict[str, int]:
    others = Run.objects.exclude(pk__in=(stopped := list(stopped_runs())))
    counts = dict(others.values_list("state").annotate(Count("pk")).order_by())
    return {state.value: counts.get(state.value, 0) for state in RunState} | {STOPPED: len(stopped)}


def capped_runs() -> QuerySet[Run]:
    runs = Run.objects.filter(capped=True, ended_at=None).select_related("project__owner")
    return runs.defer(*_LARGE_FIELDS).order_by("pk")


def stuck_runs() -> list[StuckRun]:
    """Return the runs that are stuck, starting with the one that has been stuck longest.

    A decision in a run's log, such as resuming it, starts the wait afresh. A run whose job keeps
    failing, or that a lost blob has paused, is stuck at once.
    """
    limit = timezone.now() - timedelta(seconds=settings.STALL_SECONDS)
    decisions = Action.objects.filter(run_number=OuterRef("pk")).values("created_at")
    own_jobs = Job.objects.filter(run=OuterRef("pk"))
    merges = Round.objects.filter(run=OuterRef("pk"), state=RoundState.MERGING)
    active = Q(state__in=[RunState.PREPARING, RunState.RUNNING, RunState.FINISHING])
    lost = Q(state=RunState.PAUSED, note__istartswith=LostBlob.OPENING)
    runs = (
        Run.objects.filter(active | lost)
        .exclude(path_count__gt=0, head__isnull=False)
        .exclude(pk__in=list(stopped_runs()))
        .annotate(
            moved_at=Coalesce("head__created_at", "created_at"),
            decided_at=Coalesce(Subquery(decisions[:1]), "started_at", "created_at"),
            failing=Exists(own_jobs.filter(failures__gt=jobs.ATTEMPTS)),
            unattended=Exists(own_jobs.filter(not_before__lte=limit)),
            merging=Exists(merges.exclude(closed_at__gt=limit)),
            helped=Exists(present_participants().filter(run=OuterRef("pk"))),
        )
        .filter(Q(moved_at__lte=limit, decided_at__lte=limit) | Q(failing=True) | lost)
        .select_related("project__owner")
        .defer(*_LARGE_FIELDS)
    )
    stuck = [StuckRun(run, max(run.moved_at, run.decided_at), _cause(run)) for run in runs]
    return sorted(stuck, key=lambda each: each.since)


def lost_blobs() -> QuerySet[LostBlob]:
    """Return the lost blobs, newest first."""
    large = (f"run__{name}" for name in _LARGE_FIELDS)
    return LostBlob.objects.select_related("run__project__owner").defer(*large).order_by("-pk")


def _cause(run: Any) -> Cause:
    """Return why a run is stuck. The run must have the annotations that `stuck_runs` adds."""
    if run.state == RunState.PAUSED:
        return Cause.LOST
    if run.failing:
        return Cause.FAILING
    if run.unattended:
        return Cause.UNATTENDED
    if run.state != RunState.RUNNING:
        return Cause(run.state)
    if run.merging:
        return Cause.MERGING
    return Cause.NO_UPDATES if run.helped else Cause.NO_DEVICES


@dataclass(frozen=True)
class Disk:
    total: int
    free: int


def disk() -> Disk:
    """Return the total and free bytes of the disk under this process's data folder."""
    usage = shutil.disk_usage(settings.DATA_DIR)
    return Disk(usage.total, usage.free)


def stored_bytes() -> int | None:
    """Return how many bytes the site stores, or None until a store has been listed."""
    return quotas.site_bytes() if Stock.objects.exists() else None


def largest_runs() -> list[tuple[Run, int]]:
    stocks = Stock.objects.filter(store__startswith=_RUN_STORE).order_by("-stored_bytes")
    sizes = {
        int(stock.store.removeprefix(_RUN_STORE)): stock.stored_bytes for stock in stocks[:_LARGEST]
    }
    runs = Run.objects.select_related("project__owner").in_bulk(sizes)
    return [(runs[key], size) for key, size in sizes.items() if key in runs]
