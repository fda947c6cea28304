"""This module says what retention has left of a run's history, and refuses what it has not."""

from django.db.models import QuerySet

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.runs.models import Run, Update, Version


def replayable(run: Run, updates: QuerySet[Update]) -> QuerySet[Update]:
    updates = updates.filter(unreplayable=False)
    return updates.filter(lease__round__number__gte=run.kept_from) if run.has_dropped else updates


def is_replayable(run: Run, update: Update) -> bool:
    is_kept = not run.has_dropped or update.lease.round.number >= run.kept_from
    return is_kept and not update.unreplayable


def require_round(run: Run, number: int, remedy: str = "") -> None:
    if number < run.kept_from:
        reason = (
            f"Round {number} is beyond the run's retention, which keeps the updates of round "
            f"{run.kept_from} and later."
        )
        raise RefusedError(Code.EXPIRED, f"{reason} {remedy}".strip())


def require_update(run: Run, update: Update) -> None:
    """Refuse the download of an update that retention has dropped.

    One that is yet to be collected is still served, as someone may be part way through.
    """
    if not is_replayable(run, update) and not run.store.has(update.hash):
        require_round(run, update.lease.round.number)


def require_patch(run: Run, version: Version) -> None:
    """Refuse the download of a patch that retention has dropped.

    One that is yet to be collected is still served, as in `require_update`.
    """
    if version.number <= run.patches_after and not run.store.has(version.patch_hash):
        raise RefusedError(
            Code.EXPIRED,
            f"The patch of {version} is beyond the run's retention. Start from a checkpoint: "
            f"the patches after version {run.patches_after} are kept.",
        )
