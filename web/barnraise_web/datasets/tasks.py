"""Importing this registers the app's jobs and its chores."""

from barnraise_web.config.celery import app
from barnraise_web.datasets import imports, surveys, uploads

_EVERY_SECONDS = 60


@app.task(name="tend_files", shared=False, lazy=False)
def tend_files() -> None:
    surveys.request_missing_surveys()
    uploads.expire_uploads()
    imports.expire_imports()


app.conf.beat_schedule["tend_files"] = {"task": "tend_files", "schedule": _EVERY_SECONDS}
