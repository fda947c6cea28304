"""Where stored bytes lie: in the data folder, or in a bucket. `blobs.Store` is the usual way in."""

from django.conf import settings

from barnraise_web.infra.storage.base import Shelf
from barnraise_web.infra.storage.folder import FolderShelf


def shelf() -> Shelf:
    if not settings.S3_ENDPOINT:
        return FolderShelf(settings.DATA_DIR / "blobs")
    from barnraise_web.infra.storage.bucket import BucketShelf  # boto3 is slow to import.

    return BucketShelf(settings.S3_BUCKET, settings.S3_PREFIX)
