"""This module finds a run's checkpoints, and the way from any version to the newest."""

import math
from typing import Literal

from django.db.models import Q

from barnraise.coordination.divergence import RECENT_VERSIONS
from barnraise.coordination.versions import MAX_PATCHES_BETWEEN_CHECKPOINTS, starts_from_checkpoint
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.exports import GGUF, MODELFILE
from barnraise.protocol.manifest import WEIGHTS
from barnraise.protocol.messages import Blob
from barnraise.protocol.resources import FileInfo
from barnraise.protocol.work import Hop, ReplicaState, Sum
from barnraise_web.runs.models import Heal, Run, Version
from barnraise_web.runs.paths.selectors import refuse_a_mixture


def newest_checkpoint(run: Run) -> Version | None:
    return run.versions.filter(checkpoint=True).last()


def recent_losses(run: Run, newest: Version) -> dict[int, float]:
    """Return the check losses against which the version after `newest` is judged."""
    numbers = (newest.number - RECENT_VERSIONS + 1, newest.number)
    recent = run.versions.filter(number__range=numbers, era=newest.era)
    return dict(recent.values_list("number", "check_loss"))


def worst_loss_under(heal: Heal) -> float:
    """Return the highest check loss since just before whatever the heal changes.

    A heal may rightly lose all that was learnt since then, but no more.
    """
    reached = list(heal.removed.values())
    if heal.undoes and heal.undoes.result:
        reached.append(heal.undoes.result.number)
    if heal.back_to:
        reached.append(heal.back_to.number + 1)
    since = heal.run.versions.filter(number__gte=min(reached, default=1) - 1)
    return max(filter(math.isfinite, since.values_list("check_loss", flat=True)), default=math.inf)


def get_checkpoint(run: Run, number: int | None) -> Version:
    """Return the checkpoint with that number, or the newest if the number is None."""
    refuse_a_mixture(run)
    checkpoints = run.versions.filter(checkpoint=True)
    if version := (checkpoints if number is None else checkpoints.filter(number=number)).last():
        return version
    kept = ", ".join(map(str, list(checkpoints.values_list("number", flat=True))[-20:]))
    raise RefusedError(
        Code.NOT_FOUND,
        f"Version {number} is not a checkpoint. These are: {kept}."
        if kept
        else f"Run {run.pk} has no model: it is {run.state}.",
    )


def exported(checkpoint: Version, as_gguf: bool = False) -> list[FileInfo]:
    """Return the files that the site has made of the checkpoint.

    They are those of its folder, or with `as_gguf` those for llama.cpp.
    """
    files = map(FileInfo.model_validate, checkpoint.exported_files)
    return [file for file in files if (file.name in (GGUF, MODELFILE)) == as_gguf]


def stored_files(checkpoint: Version) -> list[FileInfo]:
    """Return the files of a checkpoint's folder that are stored as blobs.

    The caller should ask `exports.has_or_orders_files` first.
    """
    weights = exported(checkpoint) or [FileInfo(name=WEIGHTS, **dict(checkpoint.weights))]
    return [*checkpoint.run.companions.values(), *weights]


def route_to_head(run: Run, held: int | None) -> list[Hop]:
    """Return what a device must load and apply to reach the newest version.

    The device holds version `held`, or nothing if that is None.
    """
    route = []
    checkpoint = newest_checkpoint(run)
    assert checkpoint
    # A rollback is a checkpoint, and has no patch unless it left the weights as they were.
    patchless = Q(patch_hash="") | Q(patch_hash__in=run.lost_blobs.values("hash"))
    gap = run.versions.filter(patchless, number__gt=held or 0)
    dropped = (held or 0) < run.patches_after
    if starts_from_checkpoint(held, checkpoint.number) or dropped or gap.exists():
        held = checkpoint.number
        route.append(_hop("checkpoint", checkpoint.weights, checkpoint))
    later = run.versions.filter(number__gt=held)
    return route + [_hop("patch", version.patch, version) for version in later]


def _hop(kind: Literal["checkpoint", "patch"], blob: Blob, version: Version) -> Hop:
    return Hop(kind=kind, blob=blob, version=version.name, entry=version.signed_entry)


def sum_for(run: Run, number: int, held: int | None = None) -> Sum:
    """Return the least that a device with version `held` must download for version `number`."""
    name = run.versions.get(number=number).name

    def patches(after: int, last: int) -> list[Blob]:
        rows = run.versions.filter(number__gt=after, number__lte=last)
        return [version.patch for version in rows if version.patch_hash]

    reach = 2 * MAX_PATCHES_BETWEEN_CHECKPOINTS
    if held is not None and held >= run.patches_after and abs(held - number) <= reach:
        applied, undone = patches(held, number), patches(number, held)
        if len(applied + undone) == abs(held - number):
            return Sum(version=name, applied=applied, undone=undone)
    checkpoint = run.versions.filter(checkpoint=True, number__lte=number).latest("number")
    applied = patches(checkpoint.number, number)
    return Sum(version=name, checkpoint=checkpoint.weights, applied=applied)


def sound_version(run: Run, replica: ReplicaState | None) -> int | None:
    """Return the number of the run's version that the device holds.

    The result is None if the device holds none, or if its hash is not the site's.
    """
    if not replica or replica.run != run.pk:
        return None
    if run.head and replica.version == run.head.name:
        return run.head.number
    known = run.versions.filter(number=replica.version.number, hash=replica.version.hash)
    return replica.version.number if known.exists() else None
