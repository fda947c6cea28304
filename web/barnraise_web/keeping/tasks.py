"""Importing this registers the app's job and its chores."""

from barnraise_web.config.celery import app
from barnraise_web.keeping import caps, collecting, retention


@app.task(name="mind_caps", shared=False, lazy=False)
def mind_caps() -> None:
    caps.mind_caps()


@app.task(name="tend_blobs", shared=False, lazy=False)
def tend_blobs() -> None:
    retention.apply_windows()
    caps.relieve_storage()
    collecting.order_collections()


for _task, _seconds in (("mind_caps", 60), ("tend_blobs", 600)):
    _options = {"expires": _seconds}  # Calls that waited for a worker must not all be made.
    app.conf.beat_schedule[_task] = {"task": _task, "schedule": _seconds, "options": _options}
