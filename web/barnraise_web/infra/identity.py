"""This module keeps a site's database, secret key and storage together.

Stores are named by ids, which every database counts from 1. So a site that used another's storage
would find blobs there that none of its rows name, and would delete them.
"""

import time
import uuid

from django.apps.registry import Apps
from django.conf import settings
from django.utils.crypto import salted_hmac

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.config.environment import PREFIX
from barnraise_web.infra.models import Identity
from barnraise_web.infra.storage import storage
from barnraise_web.infra.storage.base import scratch_folder

_MARK = "site-id"
_MARK_BYTES = 100
_RESTORING = "restoring"
"""This replaces the key's fingerprint until a restore has ended, so that no process serves."""


def establish() -> None:
    """Refuse another site's key or storage, and record both if they are not yet recorded."""
    own, _ = Identity.objects.get_or_create(pk=1, defaults={"key_fingerprint": _fingerprint()})
    require_own_key()
    if _mark() is None:
        with scratch_folder() as folder:
            (folder / _MARK).write_text(str(own.site_id))
            storage().take(_MARK, folder / _MARK, keep_copy=False)
    require_own_storage()


def require_own_key() -> None:
    if Identity.objects.exclude(key_fingerprint=_fingerprint()).exists():
        if is_half_restored():
            raise BarnraiseError("A restore was cut off. Run `barnraise restore FOLDER` again.")
        raise BarnraiseError(
            f"This process's secret key is not the site's. Give it the site's {PREFIX}SECRET_KEY "
            f"or {PREFIX}SECRET_KEY_FILE, or the data folder that has it. To change the key on "
            "purpose, run `barnraise manage accept_secret_key` with the new one."
        )


def require_own_storage() -> None:
    mark = _mark()
    if mark is not None and mark not in (str(own.site_id) for own in Identity.objects.all()):
        place = (
            f"the bucket {settings.S3_BUCKET}/{settings.S3_PREFIX}"
            if settings.S3_ENDPOINT
            else settings.DATA_DIR / "blobs"
        )
        raise BarnraiseError(
            f"The storage in {place} belongs to another database, by its file {_MARK}. Use that "
            "database, or empty storage. If the database is lost, restore a backup."
        )


def accept_key() -> None:
    Identity.objects.update(key_fingerprint=_fingerprint())


def release_storage() -> None:
    """Delete the mark of the storage's owner. The storage must hold nothing of another site's."""
    storage().delete(_MARK)


def begin_restoring(registry: Apps) -> None:
    """Mark the database as half restored, until `accept_key` is called.

    `registry` has the models as they were at the backup.
    """
    rows = registry.get_model("infra", "Identity").objects
    rows.update_or_create(pk=1, defaults={"key_fingerprint": _RESTORING})


def is_half_restored() -> bool:
    return Identity.objects.filter(key_fingerprint=_RESTORING).exists()


def renew() -> None:
    """Give a restored database a new site id, and record the time of the restore.

    The database must not share storage with the one that was backed up.
    """
    Identity.objects.update(site_id=uuid.uuid4())
    establish()
    Identity.objects.update(restored=max(int(time.time()), restored() + 1))


def restored() -> int:
    """Return when the site was last restored, in Unix time, or zero if it never was."""
    return Identity.objects.values_list("restored", flat=True).first() or 0


def _fingerprint() -> str:
    return salted_hmac("fingerprint", "", settings.SECRET_KEY, algorithm="sha256").hexdigest()


def _mark() -> str | None:
    try:
        with storage().open(_MARK) as file:
            return file.read(_MARK_BYTES).decode(errors="replace").strip()
    except FileNotFoundError:
        return None
