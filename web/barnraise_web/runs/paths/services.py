"""This module takes a mixture and its paths from their start to their end.

A mixture is locked before its paths.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Q
from django.db.models.functions import Coalesce
from django.utils import timezone

from barnraise.coordination.paths import is_rerouting_due
from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.paths import Paths
from barnraise.protocol.resources import RunState
from barnraise_web.infra import jobs
from barnraise_web.projects.oversight import log
from barnraise_web.runs.models import Routing, Run, Shard, Version, Withdrawal
from barnraise_web.runs.paths.selectors import modules_of, paths_of, rounds_in
from barnraise_web.runs.services import rounds
from barnraise_web.runs.services.locking import announce, locked, shift

_SPENT = (RunState.FINISHING, RunState.FINISHED)


@dataclass(frozen=True)
class Deal:
    """A deal is a new routing with the shards that it gives the paths. Both are unsaved."""

    routing: Routing
    shards: Sequence[Sequence[Shard]]
    """Each path has its own sequence of shards here."""


def add_paths(mixture_id: int, paths: Paths) -> list[Run]:
    """Create and return the mixture's paths, which are prepared along with it.

    There are none if the mixture has been cancelled.
    """
    with locked(mixture_id) as mixture:
        if mixture.state != RunState.PREPARING:
            return []
        shared = {
            "project": mixture.project,
            "recipe": mixture.recipe,
            "access": mixture.access,
            "starts_itself": mixture.starts_itself,
        }
        for number in range(paths.count):
            suffix = f", {paths.name_of(number)}"
            name = mixture.name[: MAX_NAME_LENGTH - len(suffix)] + suffix
            mixture.paths.get_or_create(path=number, defaults=shared | {"name": name})
        return mixture.parts


def keep_mixtures() -> None:
    live = Run.objects.filter(state__in=[RunState.RUNNING, RunState.PAUSED, RunState.FINISHING])
    related = live.filter(Q(path_count__gt=0) | Q(mixture__isnull=False))
    for mixture_id in set(related.values_list(Coalesce("mixture", "pk"), flat=True)):
        with locked(mixture_id) as mixture:
            if mixture.state != RunState.CANCELLED:
                _advance(mixture)


def _advance(mixture: Run) -> None:
    if mixture.state == RunState.FINISHED and not all(path.ended_at for path in mixture.parts):
        shift(mixture, RunState.RUNNING, ended_at=None)  # A path is being healed.
    if all(path.state in _SPENT for path in mixture.parts):
        behind = [path for path in mixture.parts if path.caught_up != rounds_in(modules_of(path))]
        for path in behind:
            jobs.enqueue("catch_up", path.pk, path.pk)
        if not (behind or mixture.ended_at) and all(path.ended_at for path in mixture.parts):
            shift(mixture, RunState.FINISHING)
            shift(mixture, RunState.FINISHED, ended_at=timezone.now())
            announce(mixture)
    elif wants_rerouting(mixture):
        jobs.enqueue("reroute", mixture.pk, mixture.pk)


def catch_up(path_id: int, version: Version, module_rounds: int) -> None:
    """Publish the unsaved `version`, which has a spent path's modules as they are."""
    with locked(path_id) as path:
        if path.state in _SPENT and path.caught_up != module_rounds:
            if path.last_audits_after == path.newest.number:  # It has no new work to audit.
                path.last_audits_after += 1
            path.caught_up = module_rounds
            path.save(update_fields=["caught_up", "last_audits_after"])
            rounds.publish_last(path, version)


def wants_rerouting(mixture: Run) -> bool:
    progress = [path.progress for path in mixture.parts]
    return (
        is_rerouting_due(paths_of(mixture), mixture.routing.reroutings, progress)
        and not any(path.ended_at for path in mixture.parts)
        and not Withdrawal.objects.filter(run__in=mixture.family, done=False).exists()
    )


def record_rerouting(read: Run, deal: Deal | None) -> None:
    """Record a rerouting, which keeps the old router if `deal` is None.

    `read` is the mixture as it was when the rerouting was worked out. Leases that are out stay
    valid.
    """
    with locked(read.pk) as mixture:
        same = (mixture.edition, mixture.routing.reroutings) == (
            read.edition,
            read.routing.reroutings,
        )
        if not (same and wants_rerouting(mixture)):
            return
        routing = deal.routing if deal else mixture.routing
        routing.reroutings = mixture.routing.reroutings + 1
        routing.save()
        for part, shards in zip(mixture.parts, deal.shards, strict=True) if deal else ():
            with locked(part.pk) as path:
                path.shards.filter(held_out=True).delete()
                for shard in shards:
                    shard.edition, shard.deal = path.edition, routing.reroutings
                Shard.objects.bulk_create(shards)
                Run.objects.filter(pk=path.pk).update(deal=routing.reroutings)
        words = "Routed the rows again." if deal else "Kept the router, as a new one was no better."
        log(None, words, mixture.project, mixture.pk)
        announce(mixture)
