"""Whole models for runs that keep only what they train. Each is large, so few are kept."""

from collections.abc import Sequence
from functools import partial

from django.db import transaction
from django.utils import timezone

from barnraise.protocol.resources import FileInfo
from barnraise_web.infra import jobs
from barnraise_web.runs.models import Version
from barnraise_web.runs.services.locking import announce, locked

_KEPT_BESIDE_THE_NEWEST = 2


def needs_export(checkpoint: Version) -> bool:
    return bool(checkpoint.run.plan.blueprint.base and not checkpoint.exported_files)


def is_exporting(checkpoint: Version) -> bool:
    return jobs.is_owed("export", checkpoint.pk)


def has_or_orders_files(checkpoint: Version) -> bool:
    """False if they are not there, and have been ordered."""
    if lacking := needs_export(checkpoint):
        jobs.enqueue("export", checkpoint.pk)
    return not lacking


def record_export(checkpoint: Version, files: Sequence[FileInfo]) -> None:
    with locked(checkpoint.run_id) as run:
        run.versions.filter(pk=checkpoint.pk).update(
            exported_files=[file.model_dump() for file in files], exported_at=timezone.now()
        )
        exported = run.versions.exclude(exported_at=None)
        older = exported.exclude(pk=run.newest.pk).order_by("-exported_at")
        dropped = list(older[_KEPT_BESIDE_THE_NEWEST:])
        exported.filter(pk__in=[v.pk for v in dropped]).update(exported_files=[], exported_at=None)
        for blob in _blobs(dropped) - _blobs(list(exported)):
            transaction.on_commit(partial(run.store.delete, blob))
        announce(run)


def _blobs(versions: Sequence[Version]) -> set[str]:
    return {file["hash"] for version in versions for file in version.exported_files}
