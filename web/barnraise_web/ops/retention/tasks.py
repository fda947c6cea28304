"""Importing this module registers retention's job and its chores."""

from barnraise_web.config.celery import app, repeat
from barnraise_web.infra import outages
from barnraise_web.ops.retention import caps, collecting, retention


@app.task(name="mind_caps", shared=False, lazy=False)
@outages.waited_out("The site's chores wait")
def mind_caps() -> None:
    caps.mind_caps()


@app.task(name="tend_blobs", shared=False, lazy=False)
@outages.waited_out("The site's chores wait")
def tend_blobs() -> None:
    retention.apply_windows()
    caps.relieve_storage()
    collecting.order_collections()


for _task, _seconds in (("mind_caps", 60), ("tend_blobs", 600)):
    # Calls that waited for a worker must not all be made.
    repeat(_task, _task, _seconds, expires=_seconds)
