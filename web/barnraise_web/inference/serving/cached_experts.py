"""This module chooses the experts that a host keeps on disk, beside the model it holds whole."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

from django.core.cache import cache
from django.db.models import Q, QuerySet
from django.utils import timezone

from barnraise.coordination.hosting import Want, choose_cached_experts, demand_after
from barnraise.coordination.layouts import Helper, can_hold
from barnraise.protocol import work
from barnraise.protocol.stages import MAX_CACHED_EXPERTS
from barnraise_web.inference.serving.models import CachedExpert, Service
from barnraise_web.inference.serving.selectors import (
    answers_through,
    count_hosts,
    count_keepers,
    present_cached_experts,
)
from barnraise_web.infra import events
from barnraise_web.runs.models import Placement, Run
from barnraise_web.runs.services.locking import locked
from barnraise_web.runs.splitting import arranging

_FETCHING = timedelta(minutes=10)
"""A cached expert that is on its way keeps other hosts from fetching it for this long."""
_CHOOSING_SECONDS, _SECONDS_FOR_EACH = 10, 0.05
"""A host's experts are chosen again only after a pause.

The first figure is the shortest pause, and the second is the pause for each expert that must be
weighed.
"""


def note_cached_experts(host: Placement, service: Service, runs: QuerySet[Run]) -> None:
    """Record the states that a host reports for its cached experts.

    A device's word counts only for experts that it was given, and may still have. The caller must
    hold the run's lock.
    """
    if not (rows := list(host.cached_experts.all())):
        return
    offered = host.offer.cached_experts if _may_keep(host, service) else []
    allowed = set(runs.filter(pk__in=[row.run_id for row in rows]).values_list("pk", flat=True))
    states = {(each.run, each.version): each.state for each in offered if each.run in allowed}
    for row in rows:
        if (state := states.get((row.run_id, row.version))) == row.state:
            continue
        if state:
            host.cached_experts.filter(pk=row.pk).update(state=state)
        else:
            row.delete()
        for run_id in (row.run_id, service.base_id):
            events.changed(events.run_group(run_id))


def invite(
    host: Placement, service: Service, helper: Helper, runs: QuerySet[Run]
) -> list[work.CachedExpert] | None:
    """Choose the host's cached experts from among `runs`, and return them if they have changed.

    Return None if the host is not due for a change. This function takes the run's lock itself.
    """
    experts = Service.objects.filter(expert_of=service.base_id, run__in=runs, tainted=False)
    experts = experts.exclude(pk=service.pk)
    if not _may_keep(host, service) or cache.get(
        chosen := f"cached_experts:{host.pk}:{service.pk}"
    ):
        return None
    if not ((count := experts.count()) or host.offer.cached_experts):
        return None
    cache.set(chosen, True, max(_CHOOSING_SECONDS, count * _SECONDS_FOR_EACH))
    cached_experts = list(_with_room(_wanted_by(host, experts), service, helper))
    names = {(cached_expert.run.id, cached_expert.version) for cached_expert in cached_experts}
    with locked(host.run_id) as run:
        if not run.placements.filter(pk=host.pk).exists():
            return None
        rows = {(row.run_id, row.version): row.pk for row in host.cached_experts.all()}
        host.cached_experts.filter(pk__in=[rows[name] for name in rows.keys() - names]).delete()
        CachedExpert.objects.bulk_create(
            CachedExpert(host=host, run_id=run_id, version=number)
            for run_id, number in names - rows.keys()
        )
    return (
        None
        if names == {(each.run, each.version) for each in host.offer.cached_experts}
        else cached_experts
    )


def _may_keep(host: Placement, service: Service) -> bool:
    """Return whether the host may keep cached experts, for which it must hold its model whole.

    A stage of a chain must be there whenever another device sends it states.
    """
    return host.span == arranging.whole_of(service.run) and arranging.holds(host, service.version)


def _wanted_by(host: Placement, experts: QuerySet[Service]) -> list[Service]:
    """Return the experts that the host should keep.

    Those for which it has been given an answer to write come first.
    """
    now = timezone.now()
    coming = Q(state=CachedExpert.State.COMING, created_at__gt=now - _FETCHING)
    elsewhere = (
        present_cached_experts()
        .filter(coming | Q(state=CachedExpert.State.READY))
        .exclude(host=host)
    )
    hosts = count_hosts(experts) + count_keepers(experts, elsewhere)
    own = set(host.cached_experts.values_list("run", flat=True))
    weighed = list(experts.order_by("pk").values_list("pk", "demand", "asked_at"))
    wants = [
        Want(
            demand=demand_after(demand, (now - asked_at).total_seconds()),
            hosts=hosts[run_id],
            can_answer=bool(hosts[run_id]),
            has_fallback=True,
            is_own=run_id in own,
        )
        for run_id, demand, asked_at in weighed
    ]
    busy = {answer.run_id for answer in answers_through(host)} & own
    chosen = [*sorted(busy), *(weighed[place][0] for place in choose_cached_experts(wants))]
    found = experts.select_related("version", "run__head", "run__project").in_bulk(chosen)
    return [found[run_id] for run_id in dict.fromkeys(chosen) if run_id in found][
        :MAX_CACHED_EXPERTS
    ]


def _with_room(
    wanted: Iterable[Service], own: Service, helper: Helper
) -> Iterator[work.CachedExpert]:
    """Yield those of the wanted experts for which the host has room.

    Each must fit the memory alone, and all must fit the disk together. A shared file counts once.
    """
    files = _as_cached_expert(own).blobs
    room = helper.disk_bytes - own.load.disk_bytes(0, own.load.layers)
    for service in wanted:
        cached_expert, load = _as_cached_expert(service), service.load
        size = sum(blob.size for blob in cached_expert.blobs - files)
        if size <= room and can_hold(load, helper, 0, load.layers):
            files, room = files | cached_expert.blobs, room - size
            yield cached_expert


def _as_cached_expert(service: Service) -> work.CachedExpert:
    version = service.version
    return work.CachedExpert(run=service.run.brief, version=version.number, weights=version.weights)
