"""This module finds, in one query, the devices that may simply go on in their run.

Nearly every request for work comes from such a device. All others take the long way through
`dispatch`, which looks at each of these things in turn.
"""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Exists, Func, OuterRef, Q, QuerySet, Subquery

from barnraise.coordination.matching import MAX_FAILURES
from barnraise.coordination.states import Stage
from barnraise.protocol.resources import RunState
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.tokens import linked_devices
from barnraise_web.audits.selectors import bans_for
from barnraise_web.audits.services import inspections
from barnraise_web.infra.prepared import prepared
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import PUBLIC
from barnraise_web.runs.models import Hand, Participant, Placement, Run, Stop
from barnraise_web.runs.selectors.access import still_welcome


@dataclass(frozen=True)
class Standing:
    run: int | None
    """The device may go on in this run, if there is one."""
    running: int
    """The site has this many runs that are running."""
    open_to_all: int


def standing_of(device: Device) -> Standing:
    row: Any = device if hasattr(device, "usual_run") else next(iter(_by_id(device.pk)), None)
    return Standing(row.usual_run, row.running, row.open_to_all) if row else Standing(None, 0, 0)


def undisturbed_in(run_id: int) -> set[str]:
    return {str(device) for device in _in_run(run_id)}


def _undisturbed() -> QuerySet[Participant]:
    device, account, run = OuterRef("device"), OuterRef("device__owner"), OuterRef("run")
    # A stop holds back the runs that build on its own, which only the long way can tell.
    builds_on_none = Q(run__forked_from=None, run__pretrained_from=None, run__mixture=None)
    own_stops = Stop.objects.filter(Q(run=None) | Q(run=run))
    return Participant.objects.filter(
        still_welcome(),
        ~Exists(Stop.objects.all()) | (builds_on_none & ~Exists(own_stops)),
        ~Exists(Run.barred.through.objects.filter(run=run, user=account)),
        ~Exists(bans_for(device, account)),
        ~Exists(inspections.waiting().filter(device=device)),
        ~Exists(Hand.objects.filter(Q(done=False) | Q(summoned=True), device=device)),
        ~Exists(Placement.objects.filter(device=device)),
        Exists(Project.objects.filter(PUBLIC, pk=OuterRef("run__project"))),
        stage__in=[Stage.CATCHING_UP, Stage.READY],
        failures__lt=MAX_FAILURES,
        run__state=RunState.RUNNING,
    )


def _with_standing(devices: QuerySet[Device]) -> QuerySet[Device]:
    running = Run.objects.with_rounds().filter(state=RunState.RUNNING)
    listed = Project.objects.filter(PUBLIC, private=False)
    return devices.annotate(
        usual_run=Subquery(_undisturbed().filter(device=OuterRef("pk")).values("run")[:1]),
        running=_count(running),
        open_to_all=_count(running.filter(access="open", project__in=listed)),
    )


def _count(runs: QuerySet[Run]) -> Subquery:
    return Subquery(runs.order_by().values(count=Func("pk", function="COUNT")))


@prepared
def find_with_standing(token_hash: str) -> QuerySet[Device]:
    """Find the linked device that has this token, with all that `standing_of` would read."""
    return _with_standing(linked_devices().filter(token_hash=token_hash))


@prepared
def _by_id(device: UUID) -> QuerySet[Device]:
    return _with_standing(Device.objects.filter(pk=device))


@prepared
def _in_run(run: int) -> QuerySet[Participant, UUID]:
    working = Exists(linked_devices().filter(pk=OuterRef("device"), resting=False))
    return _undisturbed().filter(working, run=run).values_list("device", flat=True)
