"""Whole models for runs that keep only what they train. Each is large, so few are kept."""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from barnraise.protocol.resources import FileInfo
from barnraise_web.infra import jobs
from barnraise_web.infra.rates import Rate
from barnraise_web.runs.models import Run, Version
from barnraise_web.runs.services.locking import announce, locked

_KEPT_BESIDE_THE_NEWEST = 2
_ORDERS = Rate("requests for older checkpoints of this run", 20, 3_600)


def needs_export(checkpoint: Version) -> bool:
    return bool(checkpoint.run.plan.blueprint.base and not checkpoint.exported_files)


def is_exporting(checkpoint: Version) -> bool:
    return jobs.is_owed("export", checkpoint.pk)


def has_or_orders_files(checkpoint: Version) -> bool:
    """False if they are not there, and have been ordered."""
    if (lacking := needs_export(checkpoint)) and not is_exporting(checkpoint):
        if checkpoint.pk not in _lasting(checkpoint.run):  # Visitors could keep the site merging.
            _ORDERS.spend(checkpoint.run_id)
        jobs.enqueue("export", checkpoint.pk, checkpoint.run_id)
    return not lacking


def record_export(checkpoint: Version, files: Sequence[FileInfo], tensors_hash: str) -> None:
    with locked(checkpoint.run_id) as run:
        run.versions.filter(pk=checkpoint.pk).update(
            exported_files=[file.model_dump() for file in files],
            exported_at=timezone.now(),
            exported_hash=tensors_hash,
        )
        origin, exported = run.plan.origin, run.versions.exclude(exported_at=None)
        older = exported.exclude(pk__in=_lasting(run)).order_by("-exported_at")
        dropped = list(older[_KEPT_BESIDE_THE_NEWEST:])
        exported.filter(pk__in=[v.pk for v in dropped]).update(exported_files=[], exported_at=None)
        bases = {blob.hash for blob in (*run.brief.blobs, origin.weights)} if origin else set()
        unnamed = _blobs(dropped) - _blobs(list(exported)) - bases
        transaction.on_commit(lambda: list(map(run.store.delete, unnamed)), robust=True)
        announce(run)


def _lasting(run: Run) -> list[int]:
    """The newest version, and the one with which the run last finished."""
    final = run.versions.exclude(finished_at=None).order_by("-finished_at")[:1]
    return [run.newest.pk, *final.values_list("pk", flat=True)]


def _blobs(versions: Sequence[Version]) -> set[str]:
    return {file["hash"] for version in versions for file in version.exported_files}
