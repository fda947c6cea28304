"""This module runs Celery's worker on threads of the calling process, which end when it does."""

import threading
from collections.abc import Sequence

import torch
from celery.signals import task_postrun
from django.conf import settings
from django.db import close_old_connections

from barnraise_web.config.celery import SWEEP, app
from barnraise_web.infra import chores
from barnraise_web.jobs import tasks  # noqa: F401

_THREADS = 64  # More than the limits of jobs and chores add up to, so that each finds one.


def start_worker(queues: Sequence[str]) -> threading.Thread:
    torch.set_num_threads(settings.WORK_THREADS)
    task_postrun.connect(_release_connection)
    worker = app.WorkController(
        pool_cls="threads",
        concurrency=_THREADS,
        queues=list(queues),
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
        use_eventloop=False,
    )
    thread = threading.Thread(target=worker.start, name="celery-worker", daemon=True)
    thread.start()
    chores.set_timer(SWEEP, 0)  # The timers of the process before this one are gone.
    return thread


def _release_connection(**_: object) -> None:
    close_old_connections()
