"""Importing this registers every task."""

from barnraise_web.aggregation import evaluating, merging, preparing, screening
from barnraise_web.config.celery import app
from barnraise_web.infra import jobs
from barnraise_web.runs.services.rounds import keep_time

__all__ = ["evaluating", "merging", "preparing", "screening", "tick"]


@app.task(name="tick", shared=False, lazy=False)
def tick() -> None:
    jobs.sweep()
    keep_time()
