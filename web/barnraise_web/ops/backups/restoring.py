"""This module fills an empty site from a backup.

If a restore is cut off, the site serves nobody, and the restore can be run again.
"""

import re
from collections.abc import Iterator

from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.accounts.models import User
from barnraise_web.config import environment
from barnraise_web.infra import identity
from barnraise_web.infra.blobs import Store, all_entries, chunks_of
from barnraise_web.ops.backups import folder, rows, schema
from barnraise_web.ops.backups.folder import Backup, Manifest
from barnraise_web.ops.backups.locking import lock_down

_KEY = re.compile(r"[\w-]+(/[\w-]+)*/[0-9a-f]{64}")


def restore(backup: Backup, unchanged: bool = False, new_key: bool = False) -> Manifest:
    """Restore the backup into this site, and return its manifest.

    `unchanged` says that the site has not run since the backup, so nothing has been revoked since.
    """
    manifest = backup.manifest()
    for name in manifest.files:
        backup.checked(manifest, name)
    _require_no_rows()
    if not new_key:
        _require_same_key(backup)
    schema.require_known(manifest.migrations)
    _restore_blobs(backup, manifest)
    models = rows.tables_of(registry := schema.migrate_to(manifest.migrations))
    if odd := set(manifest.tables) - set(models):
        raise BarnraiseError(f"The backup's table {min(odd)} does not fit its migrations.")
    identity.release_storage()
    identity.begin_restoring(registry)  # Or an empty site would start, and turn its agents away.
    with transaction.atomic():
        for name, table in manifest.tables.items():
            rows.load(models[name], table, backup.checked(manifest, folder.rows_file(name)))
        identity.begin_restoring(registry)  # The backup's row has replaced that mark.
    call_command("migrate", interactive=False, verbosity=0)
    with transaction.atomic():
        if not unchanged:
            lock_down(manifest.taken_at)
        identity.accept_key()
        identity.renew()
    return manifest


def _require_no_rows() -> None:
    """Refuse a site that has accounts, unless it is half restored.

    Accounts are enough to check, since all that a site holds belongs to some account.
    """
    has_tables = User._meta.db_table in connection.introspection.table_names()
    if has_tables and User.objects.exists() and not identity.is_half_restored():
        raise BarnraiseError(
            "This site has accounts already. Restore into an empty database or data folder."
        )


def _require_same_key(backup: Backup) -> None:
    if backup.is_of_key(settings.SECRET_KEY):
        return
    key = f"the key in {path}" if (path := backup.key_file()) else "the old site's key"
    remedy = (
        f"Set {environment.PREFIX}SECRET_KEY, for every process, to {key}. "
        f"If you use {environment.PREFIX}SECRET_KEY_FILE, copy it over the file named there."
        if environment.text("SECRET_KEY")
        else f"Replace {settings.DATA_DIR / 'secret-key'} with {key}."
    )
    raise BarnraiseError(
        "This site's secret key differs from the backup's, so its audits, two-factor codes and "
        f"signatures would too. {remedy} If that key is lost, add --new-key."
    )


def _restore_blobs(backup: Backup, manifest: Manifest) -> None:
    # Blobs of an attempt that was cut off are fine. Others are some other site's.
    foreign = {(entry.store, entry.hash) for entry in all_entries()}
    foreign.difference_update(_listed(backup, manifest))
    if foreign:
        raise BarnraiseError(
            f"The storage has blobs that are not the backup's, such as in {min(foreign)[0]}. "
            "They may be this site's newer ones, so they are left alone. Restore into "
            + (
                f"a new prefix, as with {environment.PREFIX}S3_BUCKET={settings.S3_BUCKET}/restored"
                ", and give every process that setting."
                if settings.S3_ENDPOINT
                else f"a new data folder, or move {settings.DATA_DIR / 'blobs'} away."
            )
        )
    for name, blob_hash in _listed(backup, manifest):
        store, path = Store(name), backup.blob(blob_hash)
        if store.has(blob_hash):
            continue
        if not path.is_file():
            raise folder.damaged(path)
        with path.open("rb") as file:
            stored = store.put(chunks_of(file))
        if stored.hash != blob_hash:
            store.delete(stored.hash)
            raise folder.damaged(path)


def _listed(backup: Backup, manifest: Manifest) -> Iterator[tuple[str, str]]:
    path, lost = backup.checked(manifest, folder.BLOB_LIST), set(manifest.lost)
    for store, blob_hash in folder.read_lines(path):
        if not _KEY.fullmatch(f"{store}/{blob_hash}"):
            raise folder.damaged(path)
        if (store, blob_hash) not in lost:
            yield store, blob_hash
