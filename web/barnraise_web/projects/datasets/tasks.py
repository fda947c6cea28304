"""Importing this module registers the app's jobs and its chores."""

from barnraise_web.config.celery import app, repeat
from barnraise_web.infra import outages
from barnraise_web.projects.datasets import imports, surveys, uploads

_EVERY_SECONDS = 60


@app.task(name="tend_files", shared=False, lazy=False)
@outages.waited_out("The site's chores wait")
def tend_files() -> None:
    surveys.request_missing_surveys()
    uploads.expire_uploads()
    imports.expire_imports()


repeat("tend_files", "tend_files", _EVERY_SECONDS)
