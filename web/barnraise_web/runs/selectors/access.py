"""Who can see which run, and which of its blobs."""

from django.db.models import QuerySet

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Blob
from barnraise_web.accounts.models import Device
from barnraise_web.projects.selectors import Visitor, can_manage, visible_projects
from barnraise_web.runs.models import Run


def visible_runs(visitor: Visitor) -> QuerySet[Run]:
    runs = Run.objects.select_related("project__owner", "head").order_by("-pk")
    return runs.filter(project__in=visible_projects(visitor))


def get_run(visitor: Visitor, run_id: int) -> Run:
    if run := visible_runs(visitor).filter(pk=run_id).first():
        return run
    raise RefusedError(Code.NOT_FOUND, f"There is no run {run_id} on this site.")


def readable_blob(run: Run, blob_hash: str, visitor: Visitor, device: Device | None) -> Blob:
    """Models and patches are public. Training shards are for the run's devices and its owner.

    This lists what may leave the site. Held-out shards, updates and merge states are not on it.
    """
    if version := run.versions.filter(patch_hash=blob_hash).first():
        return version.patch
    if version := run.versions.filter(weights_hash=blob_hash, checkpoint=True).first():
        return version.weights
    for file in run.companion_files:
        if file["hash"] == blob_hash:
            return Blob.model_validate(file)
    if device:
        insider = run.participants.filter(device=device).exists()
    else:
        insider = can_manage(visitor, run.project)
    if insider and (shard := run.shards.filter(hash=blob_hash, held_out=False).first()):
        return Blob(hash=shard.hash, size=shard.size)
    raise RefusedError(Code.NOT_FOUND, "This run has no such blob that you can read.")
