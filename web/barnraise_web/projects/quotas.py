"""How much of the site's disk an account's projects take, and may take."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.core.cache import cache

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.wording import short_bytes
from barnraise_web.accounts.models import User
from barnraise_web.projects.models import Project

_MB = 1_000_000
_REMEMBER_SECONDS = 600
_CLOCK_STEP_SECONDS = 2
"""A folder can change twice within one step of its file system's clock."""

Sizes = dict[int, int]
"""By inode, so that hard links count once."""


def storage_quota(account: User) -> int:
    """In bytes, as are all these."""
    default: int = settings.STORAGE_BYTES
    return default if account.storage_mb is None else account.storage_mb * _MB


def storage_used(account: User) -> int:
    """By the projects that the account owns, and their runs."""
    return _taken_by(account.projects.filter(deleted_at=None))


def storage_used_by(project: Project) -> int:
    return _taken_by([project])


def room_left(project: Project) -> int:
    return max(storage_quota(project.owner) - storage_used(project.owner), 0)


def require_room(project: Project, size: int) -> None:
    if size > (left := room_left(project)):
        raise RefusedError(
            Code.TOO_LARGE,
            f"That needs {short_bytes(size)}, and {short_bytes(left)} is left of "
            f"{project.owner}'s {short_bytes(storage_quota(project.owner))} of storage. "
            "Delete files or a project, or ask the operator for more.",
        )


def _taken_by(projects: Iterable[Project]) -> int:
    sizes: Sizes = {}
    for project in projects:
        stores = [project.store, *(run.store for run in project.runs.only("project"))]
        folders = [store.folder for store in stores]
        while folders:
            with suppress(FileNotFoundError):
                found, inner = _listing(folders.pop())
                sizes |= found
                folders += inner
    return sum(sizes.values())


def _listing(folder: Path) -> tuple[Sizes, list[Path]]:
    """Blobs never change, so a folder is read again only when one has come or gone."""
    changed_at = folder.stat().st_mtime
    key = f"listing:{folder.relative_to(settings.DATA_DIR)}"
    if (known := cache.get(key)) and known[0] == changed_at:
        return known[1], known[2]
    settled = time.time() - changed_at > _CLOCK_STEP_SECONDS
    sizes, inner = {}, []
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
