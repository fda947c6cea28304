"""This module calls a worker to screen an update, with all that the worker needs to know.

The update's own row, in the state `received`, records that the work is owed. It gets a job's row
only if this call comes to nothing.
"""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Self

from django.db import transaction
from django.db.models import CharField, Exists, OuterRef, QuerySet
from django.db.models.functions import Cast
from kombu.exceptions import OperationalError as BrokerError

from barnraise.coordination.schedule import summed_rates
from barnraise.coordination.states import UpdateState
from barnraise.protocol import work
from barnraise.protocol.messages import Message
from barnraise_web.config.celery import app, queue_of
from barnraise_web.infra import jobs
from barnraise_web.infra.models import Job
from barnraise_web.infra.prepared import prepared
from barnraise_web.runs.models import Run, Update

JOB, TASK = "screen", "screen_at_once"
PATIENCE = timedelta(seconds=12)
"""A call is given this long, and a second more for each `_BYTES_A_SECOND` of its update."""
_BYTES_A_SECOND = 5_000_000


class Order(Message):
    run: int
    run_created_at: datetime
    update: int
    hash: str
    terms: work.Lease
    own_steps: int
    reach: float
    """This is the sum of the rates of all steps that can have gone into the update."""

    @classmethod
    def of(cls, run: Run, update_id: int, blob_hash: str, terms: work.Lease, steps: int) -> Self:
        own_steps = steps - terms.head_steps
        return cls(
            run=run.pk,
            run_created_at=run.created_at,
            update=update_id,
            hash=blob_hash,
            terms=terms,
            own_steps=own_steps,
            reach=summed_rates(run.plan, terms, own_steps),
        )


def call_a_worker(order: Order) -> None:
    def send() -> None:
        with suppress(BrokerError):
            seconds = PATIENCE.total_seconds()
            app.send_task(TASK, [order.model_dump_json()], queue=queue_of(JOB), expires=seconds)

    transaction.on_commit(send, robust=True)


def order_jobs(now: datetime, all_before: datetime) -> None:
    """Make a job of each screening that is late, or was called for before `all_before`."""
    for update_id, run_id, size, received_at in _without_a_job():
        due_at = received_at + PATIENCE + timedelta(seconds=size / _BYTES_A_SECOND)
        if received_at <= all_before or not received_at - PATIENCE <= now < due_at:
            jobs.enqueue(JOB, update_id, run_id)


@prepared
def _without_a_job() -> QuerySet[Update, tuple[int, int, int, datetime]]:
    owed = Job.objects.filter(task=JOB, subject=Cast(OuterRef("pk"), CharField()))
    waiting = Update.objects.filter(~Exists(owed), state=UpdateState.RECEIVED)
    return waiting.order_by().values_list("pk", "run", "size", "received_at")
