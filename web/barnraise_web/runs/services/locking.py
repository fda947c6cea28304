"""This module has the one lock under which a run, and all that belongs to it, changes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from django.db import transaction
from django.db.models import F, QuerySet

from barnraise.coordination.states import State, move
from barnraise.protocol.resources import RunState
from barnraise.protocol.sockets import SiteMessage, Wake
from barnraise_web.infra import chores, events
from barnraise_web.infra.exchange import EXCHANGE
from barnraise_web.infra.prepared import prepared
from barnraise_web.runs.models import Heal, Lease, Round, Run, Update
from barnraise_web.runs.selectors.progress import seated
from barnraise_web.runs.services import stopwatch


@contextmanager
def locked(run_id: int) -> Iterator[Run]:
    """Yield the run as it is now, in a transaction that no other change to it can overlap.

    The run's owner hears of it afterwards, and loads its engine anew.
    """
    with transaction.atomic():
        yield raise_epoch(run_id)
        transaction.on_commit(lambda: EXCHANGE.nudge(run_id), robust=True)


@contextmanager
def locked_quietly(run_id: int) -> Iterator[Run]:
    """Lock the run and leave its epoch, for a frequent change that its engine may learn of late."""
    with transaction.atomic():
        Run.objects.select_for_update(no_key=True).values("pk").get(pk=run_id)
        yield _with_its_head(run_id)[0]


def raise_epoch(run_id: int) -> Run:
    """Lock the run until the transaction ends, and raise its epoch, so that no engine holds."""
    # In two statements: one that has waited for the lock would join the new row to the head that
    # it saw before it waited, and find none.
    if not Run.objects.filter(pk=run_id).update(epoch=F("epoch") + 1):
        raise Run.DoesNotExist(f"There is no run {run_id}.")
    return _with_its_head(run_id)[0]


@prepared
def _with_its_head(run: int) -> QuerySet[Run]:
    return Run.objects.select_related("head", "project").filter(pk=run)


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
    if to_devices:
        devices = seated().filter(run=run).values_list("device_id", flat=True)
        if isinstance(to_devices, Wake):
            events.wake_in_turn(devices)
        else:
            events.tell(map(events.device_group, devices), to_devices)
    for shown in {run.pk, run.root_id}:
        events.changed(events.run_group(shown))
