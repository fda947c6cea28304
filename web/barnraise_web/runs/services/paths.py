"""A whole and its paths, from their start to their end. A whole is locked before its paths."""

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
from barnraise_web.runs.selectors.paths import modules_of, paths_of, rounds_in
from barnraise_web.runs.services import rounds
from barnraise_web.runs.services.locking import announce, locked, shift

_SPENT = (RunState.FINISHING, RunState.FINISHED)


@dataclass(frozen=True)
class Deal:
    """Both are unsaved."""

    routing: Routing
    shards: Sequence[Sequence[Shard]]
    """For each path."""


def add_paths(whole_id: int, paths: Paths) -> list[Run]:
    """They are prepared with their whole. There are none if that has been cancelled."""
    with locked(whole_id) as whole:
        if whole.state != RunState.PREPARING:
            return []
        shared = {
            "project": whole.project,
            "recipe": whole.recipe,
            "access": whole.access,
            "starts_itself": whole.starts_itself,
        }
        for number in range(paths.count):
            suffix = f", {paths.name_of(number)}"
            name = whole.name[: MAX_NAME_LENGTH - len(suffix)] + suffix
            whole.paths.get_or_create(path=number, defaults=shared | {"name": name})
        return whole.parts


def keep_wholes() -> None:
    live = Run.objects.filter(state__in=[RunState.RUNNING, RunState.PAUSED, RunState.FINISHING])
    related = live.filter(Q(path_count__gt=0) | Q(whole__isnull=False))
    for whole_id in set(related.values_list(Coalesce("whole", "pk"), flat=True)):
        with locked(whole_id) as whole:
            if whole.state != RunState.CANCELLED:
                _advance(whole)


def _advance(whole: Run) -> None:
    if whole.state == RunState.FINISHED and not all(path.ended_at for path in whole.parts):
        shift(whole, RunState.RUNNING, ended_at=None)  # A path is being healed.
    if all(path.state in _SPENT for path in whole.parts):
        behind = [path for path in whole.parts if path.caught_up != rounds_in(modules_of(path))]
        for path in behind:
            jobs.enqueue("catch_up", path.pk, path.pk)
        if not (behind or whole.ended_at) and all(path.ended_at for path in whole.parts):
            shift(whole, RunState.FINISHING)
            shift(whole, RunState.FINISHED, ended_at=timezone.now())
            announce(whole)
    elif wants_rerouting(whole):
        jobs.enqueue("reroute", whole.pk, whole.pk)


def catch_up(path_id: int, version: Version, module_rounds: int) -> None:
    """Publish the unsaved `version`, which has a spent path's modules as they are."""
    with locked(path_id) as path:
        if path.state in _SPENT and path.caught_up != module_rounds:
            if path.last_audits_after == path.newest.number:  # It has no new work to audit.
                path.last_audits_after += 1
            path.caught_up = module_rounds
            path.save(update_fields=["caught_up", "last_audits_after"])
            rounds.publish_last(path, version)


def wants_rerouting(whole: Run) -> bool:
    progress = [path.progress for path in whole.parts]
    return (
        is_rerouting_due(paths_of(whole), whole.routing.reroutings, progress)
        and not any(path.ended_at for path in whole.parts)
        and not Withdrawal.objects.filter(run__in=[whole, *whole.parts], done=False).exists()
    )


def record_rerouting(read: Run, deal: Deal | None) -> None:
    """`read` is the whole as it was when that was worked out. Leases that are out stay valid."""
    with locked(read.pk) as whole:
        same = (whole.edition, whole.routing.reroutings) == (read.edition, read.routing.reroutings)
        if not (same and wants_rerouting(whole)):
            return
        routing = deal.routing if deal else whole.routing
        routing.reroutings = whole.routing.reroutings + 1
        routing.save()
        for part, shards in zip(whole.parts, deal.shards, strict=True) if deal else ():
            with locked(part.pk) as path:
                path.shards.filter(held_out=True).delete()
                for shard in shards:
                    shard.edition, shard.deal = path.edition, routing.reroutings
                Shard.objects.bulk_create(shards)
                Run.objects.filter(pk=path.pk).update(deal=routing.reroutings)
        words = "Routed the rows again." if deal else "Kept the router, as a new one was no better."
        log(None, words, whole.project, whole.pk)
        announce(whole)
