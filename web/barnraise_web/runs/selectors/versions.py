"""A run's checkpoints, and the way from any version to the newest."""

from barnraise.coordination.divergence import RECENT_VERSIONS
from barnraise.coordination.versions import starts_from_checkpoint
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import FileInfo, ModelFiles
from barnraise.protocol.work import Hop
from barnraise_web.runs.models import Run, Version


def newest_checkpoint(run: Run) -> Version | None:
    return run.versions.filter(checkpoint=True).last()


def newest_evaluation(run: Run) -> Version | None:
    return run.versions.exclude(held_out_loss=None).last()


def recent_losses(run: Run, newest: Version) -> dict[int, float]:
    """The check losses against which the version after `newest` is judged."""
    numbers = (newest.number - RECENT_VERSIONS + 1, newest.number)
    recent = run.versions.filter(number__range=numbers, rollbacks=newest.rollbacks)
    return dict(recent.values_list("number", "check_loss"))


def rollbacks_of(run: Run) -> list[str]:
    return list(run.versions.exclude(cause="").values_list("cause", flat=True))


def model_files(run: Run, number: int | None = None) -> ModelFiles:
    """The folder for a checkpoint, by default the newest."""
    checkpoints = run.versions.filter(checkpoint=True)
    version = (checkpoints if number is None else checkpoints.filter(number=number)).last()
    if not version:
        kept = ", ".join(map(str, list(checkpoints.values_list("number", flat=True))[-20:]))
        raise RefusedError(
            Code.NOT_FOUND,
            f"Version {number} is not a checkpoint. These are: {kept}."
            if kept
            else f"Run {run.pk} has no model: it is {run.state}.",
        )
    weights = FileInfo(name="model.safetensors", **version.weights.model_dump())
    companions = [FileInfo.model_validate(file) for file in run.companion_files]
    return ModelFiles(version=version.number, hash=version.hash, files=[*companions, weights])


def route_to_head(run: Run, held: int | None) -> list[Hop]:
    """What a device that holds version `held`, or nothing, must load and apply."""
    route = []
    checkpoint = newest_checkpoint(run)
    assert checkpoint
    # A rollback is a checkpoint, and has no patch unless it left the weights as they were.
    gap = run.versions.filter(number__gt=held or 0, patch_hash="")
    if starts_from_checkpoint(held, checkpoint.number) or gap.exists():
        held = checkpoint.number
        route.append(Hop(kind="checkpoint", blob=checkpoint.weights, version=checkpoint.name))
    later = run.versions.filter(number__gt=held)
    return route + [
        Hop(kind="patch", blob=version.patch, version=version.name) for version in later
    ]
