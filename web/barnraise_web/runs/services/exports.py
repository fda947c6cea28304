"""This module orders and keeps the downloads that are not a checkpoint as it is stored.

Each is large, so few are kept.
"""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from barnraise.models.llama_cpp.families import require_decoder
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.resources import FileInfo
from barnraise_web.infra import jobs
from barnraise_web.infra.rates import Rate
from barnraise_web.runs.models import Run, Version
from barnraise_web.runs.selectors.versions import exported
from barnraise_web.runs.services.locking import announce, locked

_KEPT_BESIDE_THE_NEWEST = 2
_ORDERS = Rate("requests for older checkpoints of this run", 20, 3_600)


def needs_export(checkpoint: Version) -> bool:
    return not (checkpoint.run.plan.publishes_checkpoints or exported(checkpoint))


def is_exporting(checkpoint: Version) -> bool:
    return jobs.is_owed("export", checkpoint.pk)


def has_or_orders_files(checkpoint: Version) -> bool:
    """Return whether the checkpoint's files are there, and order them if they are not."""
    if lacking := needs_export(checkpoint):
        _order("export", checkpoint)
    return not lacking


def why_no_gguf(run: Run) -> str:
    """Return why the run's model can have no GGUF file, or else an empty string.

    A tokenizer that llama.cpp cannot follow is found only by trying.
    """
    try:
        require_decoder(run.plan.architecture)
    except RefusedError as refusal:
        return refusal.reason
    return run.preparation.gguf_refusal


def is_converting(checkpoint: Version) -> bool:
    return jobs.is_owed("gguf", checkpoint.pk)


def order_gguf(checkpoint: Version) -> None:
    if not (exported(checkpoint, as_gguf=True) or why_no_gguf(checkpoint.run)):
        _order("gguf", checkpoint)


def _order(task: str, checkpoint: Version) -> None:
    if not jobs.is_owed(task, checkpoint.pk):
        if checkpoint.pk not in _lasting(checkpoint.run):  # Visitors could keep the site merging.
            _ORDERS.spend(checkpoint.run_id)
        jobs.enqueue(task, checkpoint.pk, checkpoint.run_id)


def record_export(checkpoint: Version, files: Sequence[FileInfo], tensors_hash: str = "") -> None:
    """Add the files to the checkpoint's exported files, and drop the run's oldest exports."""
    with locked(checkpoint.run_id) as run:
        current = run.versions.get(pk=checkpoint.pk)
        named = {file["name"]: file for file in current.exported_files}
        run.versions.filter(pk=checkpoint.pk).update(
            exported_files=list((named | {f.name: f.model_dump() for f in files}).values()),
            exported_at=timezone.now(),
            exported_hash=tensors_hash or current.exported_hash,
        )
        origin, made = run.plan.origin, run.versions.exclude(exported_at=None)
        older = made.exclude(pk__in=_lasting(run)).order_by("-exported_at")
        dropped = list(older[_KEPT_BESIDE_THE_NEWEST:])
        made.filter(pk__in=[v.pk for v in dropped]).update(exported_files=[], exported_at=None)
        bases = {blob.hash for blob in (*run.brief.blobs, origin.weights)} if origin else set()
        unnamed = _blobs(dropped) - _blobs(list(made)) - bases
        same = run.versions.filter(weights_hash__in=unnamed)  # If converting changed nothing.
        unnamed -= set(same.values_list("weights_hash", flat=True))
        transaction.on_commit(lambda: list(map(run.store.delete, unnamed)), robust=True)
        announce(run)


def _lasting(run: Run) -> list[int]:
    """Return the ids of the newest version, and of the one with which the run last finished."""
    final = run.versions.exclude(finished_at=None).order_by("-finished_at")[:1]
    return [run.newest.pk, *final.values_list("pk", flat=True)]


def _blobs(versions: Sequence[Version]) -> set[str]:
    return {file["hash"] for version in versions for file in version.exported_files}
