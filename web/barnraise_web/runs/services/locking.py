"""This module has the one lock under which a run, and all that belongs to it, changes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from django.db import transaction
from django.db.models import F, OuterRef, Subquery

from barnraise.coordination.states import State, move
from barnraise.protocol.resources import RunState
from barnraise.protocol.sockets import SiteMessage, Wake
from barnraise_web.infra import chores, events
from barnraise_web.runs.models import Heal, Lease, Round, Run, Update
from barnraise_web.runs.selectors.progress import seated
from barnraise_web.runs.services import stopwatch


@contextmanager
def locked(run_id: int) -> Iterator[Run]:
    """Yield the run as it is now, in a transaction that no other change to it can overlap."""
    with transaction.atomic():
        # In two statements: one that has waited for the lock would join the new row to the head
        # that it saw before it waited, and find none. Rows that only name the run need not wait.
        Run.objects.select_for_update(no_key=True).values("pk").get(pk=run_id)
        yield Run.objects.select_related("head", "project").get(pk=run_id)


def locked_mixture(run_id: int) -> AbstractContextManager[Run]:
    """Lock a path's mixture, or the run itself if it is not a path."""
    return locked(Run.objects.values_list("mixture", flat=True).get(pk=run_id) or run_id)


def shift(row: Run | Round | Lease | Update | Heal, target: State, **fields: object) -> None:
    """Make a move that the table of states allows, and set other fields with it."""
    row.state = move(type(target)(row.state), target)
    for name, value in fields.items():
        setattr(row, name, value)
    row.save(update_fields=["state", *fields])
    if isinstance(row, Run):
        stopwatch.switch(row, on=row.state == RunState.RUNNING)
        chores.call(chores.ALL)


def announce(run: Run, to_devices: SiteMessage | None = None) -> None:
    """Refresh the pages that show the run, and pass a message to its devices."""
    devices = seated().filter(run=run).values_list("device_id", flat=True)
    if isinstance(to_devices, Wake):
        # A round's places go to the first who ask, so those who have waited longest hear first.
        leases = Lease.objects.filter(device=OuterRef("device")).order_by("-issued_at")
        devices = devices.alias(served_at=Subquery(leases.values("issued_at")[:1]))
        events.wake_in_turn(devices.order_by(F("served_at").asc(nulls_first=True)))
    elif to_devices:
        events.tell(map(events.device_group, devices), to_devices)
    for shown in filter(None, [run.pk, run.mixture_id]):
        events.changed(events.run_group(shown))
