"""This module backs up a site while it is running."""

import hashlib
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.db import DatabaseError
from django.utils import timezone
from filelock import FileLock, Timeout

from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.wording import counted
from barnraise_web.accounts.models import User
from barnraise_web.infra import identity, jobs
from barnraise_web.infra.blobs import Store, chunks_of
from barnraise_web.infra.renewing import renewing
from barnraise_web.ops.backups import folder, rows, schema
from barnraise_web.ops.backups.folder import Backup, Manifest
from barnraise_web.ops.retention.inventory import all_named
from barnraise_web.runs.models import Hold, Run

_LOCK = "backup.lock"
_ATTEMPTS = 4
_HOLD_LIFE = timedelta(minutes=5)


class _OtherBytesError(Exception):
    """A stored blob does not match its hash."""


@dataclass(frozen=True)
class Taken:
    manifest: Manifest
    new_blobs: int
    new_bytes: int


def back_up(root: Path) -> Taken:
    schema.require_current()
    identity.require_own_key()
    backup = Backup(root)
    _check_folder(backup)
    identity.require_own_storage()
    try:
        with FileLock(root / _LOCK, timeout=0):
            with holding():
                taken = _take(backup)
            _publish(backup, taken.manifest)
    except Timeout:
        raise BarnraiseError(f"Another backup is writing to {root}.") from None
    return taken


def _check_folder(backup: Backup) -> None:
    """Prepare the backup's folder, and refuse it unless it is empty or holds this site's backup.

    The check matters because old files in the folder will be deleted.
    """
    root = backup.root
    if (root / folder.MANIFEST).exists():
        if not backup.is_of_key(settings.SECRET_KEY):
            raise BarnraiseError(
                f"{root} holds the backup of a site with another secret key. Choose another folder."
            )
        if _has_lost_rows(backup.manifest()):
            raise BarnraiseError(
                f"The site has never had as many accounts or runs as the backup in {root}. If it "
                "has lost its database, restore that backup. If not, choose another folder."
            )
    elif root.exists():
        names = {path.name for path in root.iterdir()} - {"lost+found"}
        if names and not names & {_LOCK, "snapshots"}:
            raise BarnraiseError(f"{root} holds other files. Choose an empty folder.")
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(PermissionError):  # It may be another's mount. Each file is private anyway.
        root.chmod(0o700)


def _has_lost_rows(last: Manifest) -> bool:
    """Return whether the last backup has more accounts or runs than this database ever had.

    A nightly backup of a database that was wiped must not replace the good one.
    """
    tables = ((model, last.tables.get(model._meta.db_table)) for model in (User, Run))
    return any(table and rows.last_id(model) < table.rows for model, table in tables)


def _take(backup: Backup) -> Taken:
    """Take a snapshot of the rows and copy its blobs, and try again if a blob vanishes.

    A blob can vanish because no hold delays what a person deletes. The next snapshot's rows then no
    longer name it.
    """
    last = backup.manifest() if (backup.root / folder.MANIFEST).exists() else None
    sizes: list[int] = []
    before: set[tuple[str, str]] = set()
    for _ in range(_ATTEMPTS):
        manifest = _snapshot(backup)
        missing = _copy_blobs(backup, manifest, sizes)
        lost = missing & before  # Newer rows still name them, so nobody deleted them.
        spoiling = lost - set(last.lost) if last else set()
        if missing == lost and not spoiling:
            manifest.lost = sorted(lost)
            return Taken(manifest, len(sizes), sum(sizes))
        shutil.rmtree(backup.snapshot(manifest.snapshot))
        if spoiling:
            raise BarnraiseError(
                f"{_lacking(spoiling)} The backup in {backup.root} is left as it was. If storage "
                "is lost, restore that backup. To save what is left, choose another folder."
            )
        before = missing
    if lost:
        raise BarnraiseError(f"{_lacking(lost)} It lacks more at each try, so nothing was kept.")
    raise BarnraiseError("Blobs kept being deleted while they were copied. Back up again.")


def _lacking(blobs: set[tuple[str, str]]) -> str:
    return (
        f"Storage has lost or damaged {counted(len(blobs), 'blob')}, such as "
        f"{'/'.join(min(blobs))}. Check that the bucket and prefix, or the data folder, "
        "are the site's."
    )


def _snapshot(backup: Backup) -> Manifest:
    now = timezone.now()
    path = backup.snapshot(f"{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}")
    with rows.snapshot():
        migrations = schema.applied_migrations()
        folder.write_lines(path / folder.BLOB_LIST, all_named())
        tables = {
            name: rows.dump(model, path / folder.rows_file(name))
            for name, model in rows.tables_of(apps).items()
        }
    return Manifest(
        format=folder.FORMAT,
        release=version("barnraise"),
        taken_at=now,
        key_fingerprint=folder.fingerprint_of(settings.SECRET_KEY),
        snapshot=path.name,
        migrations=migrations,
        tables=tables,
        files={file.name: blob_of(file).hash for file in sorted(path.iterdir())},
        lost=[],
    )


def _copy_blobs(backup: Backup, manifest: Manifest, sizes: list[int]) -> set[tuple[str, str]]:
    """Copy the blobs that the backup lacks, and return those that could not be copied.

    The size of each new blob is appended to `sizes`.
    """
    failed = set()
    for store, blob_hash in folder.read_lines(backup.checked(manifest, folder.BLOB_LIST)):
        if not (target := backup.blob(blob_hash)).exists():
            try:
                _copy(Store(store), blob_hash, target)
                sizes.append(target.stat().st_size)
            except (FileNotFoundError, _OtherBytesError):
                failed.add((store, blob_hash))
                jobs.order_repair(store, blob_hash)
    # Another store may have had the same bytes.
    return {(store, name) for store, name in failed if not backup.blob(name).exists()}


def _copy(store: Store, blob_hash: str, target: Path) -> None:
    digest = hashlib.sha256()
    with store.open(blob_hash) as source, folder.writing(target) as file:
        for chunk in chunks_of(source):
            digest.update(chunk)
            file.write(chunk)
        if digest.hexdigest() != blob_hash:
            raise _OtherBytesError


def _publish(backup: Backup, manifest: Manifest) -> None:
    """Write the new manifest, and then delete what only earlier backups needed.

    Nothing of the previous backup is deleted until the new manifest is on the disk.
    """
    root, snapshot = backup.root, backup.snapshot(manifest.snapshot)
    folder.sync_folders([*root.glob("blobs/??"), *root.glob("blobs"), snapshot, snapshot.parent])
    with folder.writing(root / folder.MANIFEST) as file:
        file.write(manifest.model_dump_json(indent=1).encode())
    folder.sync_folders([root])
    for older in set(snapshot.parent.glob("[0-9]*-*-*")) - {snapshot}:
        shutil.rmtree(older)
    wanted = {blob_hash for _, blob_hash in folder.read_lines(snapshot / folder.BLOB_LIST)}
    for path in root.glob("blobs/??/*"):
        if path.name not in wanted:
            path.unlink()


@contextmanager
def holding() -> Iterator[None]:
    """Make every process of the site leave its blobs in place until the block ends."""
    Hold.objects.filter(until__lt=timezone.now() - _HOLD_LIFE).delete()
    hold = Hold.objects.create(until=timezone.now() + _HOLD_LIFE)

    def renew() -> None:
        hold.until = timezone.now() + _HOLD_LIFE
        hold.save()

    try:
        with renewing(renew, _HOLD_LIFE / 5):
            yield
    finally:
        with suppress(DatabaseError):  # It lapses by itself.
            hold.delete()
