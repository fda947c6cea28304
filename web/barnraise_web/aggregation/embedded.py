"""Celery's worker and beat on threads of the site's own process, so that it needs no broker."""

import threading

import torch
from celery.beat import Scheduler, Service
from django.conf import settings

from barnraise_web.aggregation import tasks  # noqa: F401
from barnraise_web.config.celery import app
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import clear_scratch

_THREADS = 32  # More than the jobs' own limits add up to, so that the tick always finds one.


def start_celery() -> None:
    """The caller must hold the lock on the data folder. The threads end with the process."""
    clear_scratch()
    jobs.release_claims()
    torch.set_num_threads(settings.WORK_THREADS)
    worker = app.WorkController(
        pool_cls="threads",
        concurrency=_THREADS,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    threading.Thread(target=worker.start, name="celery-worker", daemon=True).start()
    beat = Service(app, scheduler_cls=Scheduler)  # The default one keeps a file in the cwd.
    threading.Thread(target=beat.start, name="celery-beat", daemon=True).start()
