"""This module lists a store, to measure it and to delete what no row has named for a while."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from barnraise.protocol.resources import RunState
from barnraise_web.infra import identity, jobs
from barnraise_web.infra.blobs import Store
from barnraise_web.ops.retention.inventory import named_by
from barnraise_web.ops.retention.models import Stock, Stray
from barnraise_web.projects.models import Project
from barnraise_web.runs.models import Run
from barnraise_web.runs.models.holds import is_held

TASK = "collect"
_SOONEST, _LATEST = timedelta(hours=1), timedelta(days=1)
"""These bound the time between two listings of a store, since a bucket charges for listings."""
_BATCH = 500


def order_collections() -> None:
    now, stocks = timezone.now(), Stock.objects.in_bulk()
    runs = Run.objects.exclude(state=RunState.PREPARING).only("kept_from")
    projects = Project.objects.filter(deleted_at=None).only("pk")
    horizons = {run.store.name: run.kept_from for run in runs}
    horizons |= {project.store.name: 1 for project in projects}
    for name, kept_from in horizons.items():
        stock = stocks.pop(name, None)
        has_moved = stock and stock.kept_from != kept_from and now >= stock.listed_at + _SOONEST
        if not stock or has_moved or now >= stock.due_at:
            jobs.enqueue(TASK, name)
    for deleted in stocks.values():
        deleted.delete()


@jobs.handler(TASK, at_once=1)
def collect(name: str) -> None:
    """Measure a store, and delete the strays whose grace has ended.

    Only a store whose owner exists is looked at, since `deletion` empties the others.
    """
    if not (owner := _owner_of(name)):
        return
    identity.require_own_storage()
    stock = Stock(store=name, listed_at=timezone.now())
    if isinstance(owner, Run) and owner.head:
        stock.kept_from, stock.counted_version = owner.kept_from, owner.head.number
        stock.counted_update = owner.updates.aggregate(last=Max("pk", default=0))["last"]
        _forget_losses_put_right(owner)
    known = dict(Stray.objects.filter(stock=name).values_list("key", "found_at"))
    strays = _sweep(owner, stock, known)
    wait = min(strays.values()) + _grace() - stock.listed_at if strays else _LATEST
    stock.due_at = stock.listed_at + min(max(wait, _SOONEST), _LATEST)
    with transaction.atomic():
        stock.save()
        stock.strays.all().delete()
        rows = (Stray(stock=stock, key=key, found_at=since) for key, since in strays.items())
        Stray.objects.bulk_create(rows, _BATCH)


def _forget_losses_put_right(run: Run) -> None:
    """Forget the loss of each blob that is sound again.

    The operator may have copied such a blob back from a backup.
    """
    for lost in run.lost_blobs.all():
        if run.store.has_sound(lost.hash):
            lost.delete()


def _owner_of(name: str) -> Run | Project | None:
    kind, _, key = name.partition("-")
    if kind == "run":
        return Run.objects.filter(pk=key).first()
    return Project.objects.filter(pk=key).first()


def _sweep(owner: Run | Project, stock: Stock, known: dict[str, datetime]) -> dict[str, datetime]:
    """Delete the strays whose grace has ended, and return those that are left.

    The sizes of the remaining blobs are added up in `stock`.
    """
    named, strays = set(named_by(owner)), {}
    files = owner.files.values_list("hash", flat=True) if isinstance(owner, Project) else []
    counted_by_rows = {(owner.store.name, blob_hash) for blob_hash in files}
    # Checked after the rows are read: a backup that begins later names none of these strays.
    may_delete = not is_held() and not _is_being_written(owner)
    for entry in owner.store.entries():
        if (entry.store, entry.hash) in counted_by_rows:
            continue
        if (entry.store, entry.hash) not in named:
            store = Store(entry.store)
            # The same bytes may have been stored again, for a row that is yet to be written.
            since = max(known.get(store.key(entry.hash), stock.listed_at), entry.stored_at)
            if may_delete and since + _grace() <= stock.listed_at:
                store.delete(entry.hash)
                continue
            strays[store.key(entry.hash)] = since
            stock.stray_bytes += entry.size
        stock.stored_bytes += entry.size
    return strays


def _is_being_written(owner: Run | Project) -> bool:
    """Return whether a run is being prepared, or a withdrawal is under way, in the owner's store.

    Both can store blobs for hours before a row names any.
    """
    if isinstance(owner, Project):
        return owner.runs.filter(state=RunState.PREPARING).exists()
    return owner.state == RunState.PREPARING or owner.withdrawals.filter(done=False).exists()


def _grace() -> timedelta:
    return timedelta(hours=settings.COLLECT_AFTER_HOURS)
