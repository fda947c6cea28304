"""This module counts the storage that an account's projects take, and holds them to a quota."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.core.cache import cache
from django.db.models import Sum

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import RunState
from barnraise.protocol.wording import bytes_apart, short_bytes
from barnraise_web.accounts.models import User
from barnraise_web.config.environment import MB
from barnraise_web.infra.blobs import Store, is_hash
from barnraise_web.infra.storage import storage
from barnraise_web.projects.datasets.models import DataFile
from barnraise_web.projects.models import Project

_REMEMBER_SECONDS = 600
_CLOCK_STEP_SECONDS = 2
"""A file system's clock may step by this much, and a folder can change twice within one step."""

_RUNNING_SECONDS = 60

Sizes = dict[int | str, int]
"""Sizes are keyed by inode, or in a bucket by hash, so that a blob that runs share counts once."""


def storage_quota(account: User) -> int:
    """Return how much the account may store. Like all sizes in this module, it is in bytes."""
    default: int = settings.STORAGE_BYTES
    return default if account.storage_mb is None else account.storage_mb * MB


def storage_used(account: User) -> int:
    """Return the bytes taken by the projects that the account owns, and by their runs."""
    return _taken_by(list(account.projects.filter(deleted_at=None)))


def storage_used_by(project: Project) -> int:
    return _taken_by([project])


def site_bytes() -> int:
    """Return the bytes that the site stores: retention's last count of each store, plus files."""
    stocks = apps.get_model("keeping", "Stock").objects
    return int(stocks.aggregate(total=Sum("stored_bytes", default=0))["total"]) + file_bytes()


def file_bytes() -> int:
    """Return the bytes of all projects' files, which no `Stock` includes.

    The files are counted from their rows, so a change shows at once.
    """
    blobs = DataFile.objects.order_by().values("project", "hash", "size").distinct()
    return int(blobs.aggregate(total=Sum("size", default=0))["total"])


def room_left(project: Project) -> int:
    own = _own_room(project)
    return min(own, _site_room()) if settings.SITE_STORAGE_BYTES else own


def require_room(project: Project, size: int) -> None:
    if settings.SITE_STORAGE_BYTES and size > (left := _site_room()):
        needs, has = bytes_apart(size, left)
        raise RefusedError(
            Code.TOO_LARGE,
            f"That needs {needs}, and {has} is left under the site's "
            "cap on storage. Delete files or runs, or ask the operator to raise the cap.",
        )
    if size > (left := _own_room(project)):
        needs, has = bytes_apart(size, left)
        raise RefusedError(
            Code.TOO_LARGE,
            f"That needs {needs}, and {has} is left of "
            f"{project.owner}'s {short_bytes(storage_quota(project.owner))} of storage. "
            "Delete files or a project, or ask the operator for more.",
        )


def _own_room(project: Project) -> int:
    return max(storage_quota(project.owner) - storage_used(project.owner), 0)


def _site_room() -> int:
    cap: int = settings.SITE_STORAGE_BYTES
    return max(cap - site_bytes(), 0)


def _taken_by(projects: Sequence[Project]) -> int:
    runs = apps.get_model("runs", "Run").objects.filter(project__in=projects).only("state")
    if not settings.S3_ENDPOINT:
        stores = [project.store for project in projects] + [run.store for run in runs]
        return sum(_in_folders([store.folder for store in stores]).values())
    sizes: Sizes = {}
    for project in projects:
        sizes |= _objects(project.store)
    # A bucket does not tell whether anything has changed, so runs' sizes may be a little old.
    for run in runs:
        if (known := cache.get(key := f"listing:{run.store.name}")) is None:
            seconds = _REMEMBER_SECONDS if RunState(run.state).ended else _RUNNING_SECONDS
            cache.set(key, known := _objects(run.store), seconds)
        sizes |= known
    return sum(sizes.values())


def _objects(store: Store) -> Sizes:
    sizes: Sizes = {}
    for item in storage().items(store.name):
        name = item.key.rpartition("/")[2]
        sizes[name if is_hash(name) else item.key] = item.size
    return sizes


def _in_folders(folders: list[Path]) -> Sizes:
    sizes: Sizes = {}
    while folders:
        with suppress(FileNotFoundError):
            found, inner = _listing(folders.pop())
            sizes |= found
            folders += inner
    return sizes


def _listing(folder: Path) -> tuple[Sizes, list[Path]]:
    """Return the sizes of a folder's files, and its subfolders.

    Blobs never change, so the result is cached, and the folder is read again when a blob has come
    or gone, or the cache expires.
    """
    changed_at = folder.stat().st_mtime
    key = f"listing:{folder.relative_to(settings.DATA_DIR)}"
    if (known := cache.get(key)) and known[0] == changed_at:
        return known[1], known[2]
    settled = time.time() - changed_at > _CLOCK_STEP_SECONDS
    sizes: Sizes = {}
    inner = []
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.is_dir(follow_symlinks=False):
                    inner.append(Path(entry))
                else:
                    sizes[entry.inode()] = entry.stat(follow_symlinks=False).st_size
    if settled:
        cache.set(key, (changed_at, sizes, inner), _REMEMBER_SECONDS)
    return sizes, inner
