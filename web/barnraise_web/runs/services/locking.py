"""The one lock under which a run and all that belongs to it changes."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from barnraise.coordination.states import State, move
from barnraise.protocol.sockets import SiteMessage
from barnraise_web.infra import events
from barnraise_web.runs.models import Heal, Lease, Participant, Round, Run, Update


@contextmanager
def locked(run_id: int) -> Iterator[Run]:
    """The run as it is now, in a transaction that no other change to it can overlap."""
    with transaction.atomic():
        runs = Run.objects.select_for_update(of=["self"]).select_related("head", "project")
        yield runs.get(pk=run_id)


def shift(row: Run | Round | Lease | Update | Heal, target: State, **fields: object) -> None:
    """Make a move that the table of states allows, and set other fields with it."""
    row.state = move(type(target)(row.state), target)
    for name, value in fields.items():
        setattr(row, name, value)
    row.save(update_fields=["state", *fields])


def announce(run: Run, to_devices: SiteMessage | None = None) -> None:
    """Refresh the pages that show the run, and pass a message to its devices."""
    if to_devices:
        staying = run.participants.exclude(stage=Participant.Stage.LEFT)
        devices = staying.values_list("device_id", flat=True)
        events.tell(map(events.device_group, devices), to_devices)
    events.changed(events.run_group(run.pk))
