"""This module screens an update, and tells its run's owner, who credits it or refuses it."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import lru_cache

from django.db import close_old_connections

from barnraise.codecs.frame import Frame
from barnraise.coordination.schedule import relative_length
from barnraise.coordination.states import UpdateState
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Problem
from barnraise.training.screening import screen_update
from barnraise_web.config.celery import app
from barnraise_web.coordinator import owners
from barnraise_web.coordinator.calls import Screening
from barnraise_web.infra import jobs, outages
from barnraise_web.infra.storage import copies
from barnraise_web.runs.engine.screening import JOB, PATIENCE, TASK, Order
from barnraise_web.runs.models import Run, Update

_AT_ONCE = 2
_THREADS = ThreadPoolExecutor(_AT_ONCE, "screening")
_LOST = Problem(code=Code.NOT_FOUND, reason="The site's storage lost this update.")


@app.task(name=TASK, shared=False, lazy=False)
def take_order(text: str) -> None:
    """Queue an order, so that a burst of them leaves the worker's threads to other jobs."""
    _THREADS.submit(_take_turn, text, time.monotonic() + PATIENCE.total_seconds())


def screen_at_once(order: Order) -> None:
    """Screen an update without reading its rows. If that fails, a job tries again and says why."""
    try:
        _screen(order)
    except Exception:
        jobs.enqueue(JOB, order.update, order.run)


@jobs.handler(JOB, at_once=_AT_ONCE)
def screen(update_id: str) -> None:
    update = Update.objects.select_related("run", "lease").get(pk=update_id)
    if update.state != UpdateState.RECEIVED:
        return
    if update.unreplayable:
        owners.tell(update.run_id, Screening(lease=update.lease_id, result=_LOST))
    else:
        _screen(Order.of(update.run, update.pk, update.hash, update.lease.terms, update.steps))


def _take_turn(text: str, deadline: float) -> None:
    try:
        if time.monotonic() < deadline:  # By then, it is about to become a job.
            with outages.waited_out("The site's jobs wait"):
                screen_at_once(Order.model_validate_json(text))
    finally:
        copies.release()
        close_old_connections()


def _screen(order: Order) -> None:
    run, terms = _model_of(order.run, order.run_created_at), order.terms
    result: float | Problem
    try:
        frame = Frame(run.store.path(order.hash), shapes := run.tensor_shapes)
        size = screen_update(frame, shapes, run.hidden_matrices, terms, order.reach)
        result = relative_length(terms, order.own_steps, size)
    except RefusedError as refusal:
        result = Problem(code=refusal.code, reason=refusal.reason)
    owners.tell(order.run, Screening(lease=terms.id, result=result))


@lru_cache(maxsize=1_024)
def _model_of(run_id: int, created_at: datetime) -> Run:
    """Return the run with only its model's tensors, which never change."""
    return Run.objects.only("shapes", "hidden_matrices").get(pk=run_id)
