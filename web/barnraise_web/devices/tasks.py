"""Importing this module registers the chores that keep the storage bucket in order."""

import logging

from django.conf import settings
from django.core.cache import cache

from barnraise_web.config.celery import app, repeat
from barnraise_web.infra.blobs import StorageAwayError
from barnraise_web.infra.storage import storage

_EVERY_SECONDS, _AGAIN_SECONDS = 30, 3_600

logger = logging.getLogger(__name__)


@app.task(name="let_tabs_reach_storage", shared=False, lazy=False)
def let_tabs_reach_storage() -> None:
    if cache.add("storage-cors", True, _AGAIN_SECONDS):
        try:
            storage().allow_browsers()
        except StorageAwayError as error:
            logger.warning("Tabs go through the site until the bucket allows CORS. %s", error)


@app.task(name="purge_storage", shared=False, lazy=False)
def purge_storage() -> None:
    if cache.add("storage-purged", True, _AGAIN_SECONDS):
        try:
            storage().purge()
        except StorageAwayError as error:
            logger.warning("The bucket may keep deleted blobs as old versions. %s", error)


if settings.S3_ENDPOINT:
    repeat("purge_storage", "purge_storage", _EVERY_SECONDS)
if settings.STORAGE_ORIGIN:
    repeat("let_tabs_reach_storage", "let_tabs_reach_storage", _EVERY_SECONDS)
