"""Filling an empty site from a backup. One that was cut off leaves it empty, to try again."""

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
from barnraise_web.keeping.backups import folder, rows, schema
from barnraise_web.keeping.backups.folder import Backup, Manifest

_KEY = re.compile(r"[\w-]+(/[\w-]+)*/[0-9a-f]{64}")


def restore(backup: Backup) -> Manifest:
    manifest = backup.manifest()
    for name in manifest.files:
        backup.checked(manifest, name)
    _require_no_rows()
    _require_same_key(backup)
    schema.require_known(manifest.migrations)
    _restore_blobs(backup, manifest)
    models = rows.tables_of(schema.migrate_to(manifest.migrations))
    if odd := set(manifest.tables) - set(models):
        raise BarnraiseError(f"The backup's table {min(odd)} does not fit its migrations.")
    identity.release_storage()
    with transaction.atomic():
        for name, table in manifest.tables.items():
            rows.load(models[name], table, backup.checked(manifest, folder.rows_file(name)))
    call_command("migrate", interactive=False, verbosity=0)
    identity.renew()
    return manifest


def _require_no_rows() -> None:
    """All that a site holds belongs to some account."""
    if User._meta.db_table in connection.introspection.table_names() and User.objects.exists():
        raise BarnraiseError(
            "This site has accounts already. Restore into an empty database or data folder."
        )


def _require_same_key(backup: Backup) -> None:
    if backup.secret_key() != settings.SECRET_KEY:
        path = backup.checked(backup.manifest(), folder.SECRET_KEY)
        remedy = (
            f"Set {environment.PREFIX}SECRET_KEY, for every process, to what is in {path}. "
            f"If you use {environment.PREFIX}SECRET_KEY_FILE, copy it over the file named there."
            if environment.text("SECRET_KEY")
            else f"Delete {settings.DATA_DIR / 'secret-key'}, and the backup's will be used."
        )
        raise BarnraiseError(
            "This site's secret key differs from the backup's, so its audits, sessions and "
            f"signatures would too. {remedy}"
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
