"""This package keeps the site's stored bytes, in the data folder or in a bucket.

Most code reaches it through `blobs.Store`.
"""

from django.conf import settings

from barnraise_web.infra.storage.base import Storage
from barnraise_web.infra.storage.folder import FolderStorage


def storage() -> Storage:
    if not settings.S3_ENDPOINT:
        return FolderStorage(settings.DATA_DIR / "blobs")
    from barnraise_web.infra.storage.bucket import BucketStorage  # boto3 is slow to import.

    return BucketStorage(settings.S3_BUCKET, settings.S3_PREFIX)
