"""This module keeps local copies of a bucket's blobs, for code that needs files.

The copies that have been unused longest are deleted first. A copy that a thread has asked for stays
until its job or request ends, even if the copies are over their limit.
"""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from celery.signals import task_postrun
from django.conf import settings
from django.core.signals import request_finished

from barnraise_web.infra.storage.base import has_its_hash

_UNUSED_SECONDS = 86_400
"""A copy is deleted once it has been unused for this long.

Otherwise a blob that another process has deleted from the bucket could stay here for ever.
"""
_TRIM_SECONDS = 600
_ALWAYS_CHECKED_BYTES = 250_000
"""Hashing a smaller copy at each use costs less than flushing it to the disk once."""

_lock = threading.Lock()
_held: WeakKeyDictionary[threading.Thread, set[Path]] = WeakKeyDictionary()
_added_bytes, _trimmed_at = 0, 0.0


def root() -> Path:
    folder: Path = settings.DATA_DIR / "copies"
    return folder


def hold(key: str) -> bool:
    """Keep the key's copy for this thread, and return whether there is one yet."""
    with _lock:
        _held.setdefault(threading.current_thread(), set()).add(root() / key)
    try:
        os.utime(root() / key)
    except FileNotFoundError:
        return False
    return True


def is_sound(key: str, checked: bool) -> bool:
    """Return whether the key's copy has its hash. A large one is trusted unless it is `checked`."""
    is_small = (path := root() / key).stat().st_size < _ALWAYS_CHECKED_BYTES
    return not (checked or is_small) or has_its_hash(path, key)


def add(key: str, scratch_file: Path) -> None:
    global _added_bytes
    if scratch_file.stat().st_size >= _ALWAYS_CHECKED_BYTES:
        with scratch_file.open("r+b") as file:
            os.fsync(file.fileno())  # Such a copy is trusted from now on, even after a power cut.
    os.utime(scratch_file)
    with _lock:
        _added_bytes += scratch_file.stat().st_size
        (root() / key).parent.mkdir(parents=True, exist_ok=True)
        scratch_file.replace(root() / key)
    _trim_if_due()


def release(**_: object) -> None:
    with _lock:
        _held.pop(threading.current_thread(), None)
    _trim_if_due()


def _trim_if_due() -> None:
    global _added_bytes, _trimmed_at
    with _lock:
        is_recent = time.time() - _trimmed_at < _TRIM_SECONDS
        if is_recent and _added_bytes < settings.BLOB_CACHE_BYTES / 20:
            return
        _added_bytes, _trimmed_at = 0, time.time()
    found = []
    for folder, _, names in os.walk(root()):
        for path in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError):
                found.append(((status := path.stat()).st_mtime, status.st_size, path))
    excess = sum(size for _, size, _ in found) - settings.BLOB_CACHE_BYTES
    for used_at, size, path in sorted(found):
        if excess <= 0 and used_at > time.time() - _UNUSED_SECONDS:
            return
        with _lock, suppress(OSError):
            if not any(path in paths for paths in _held.values()):
                path.unlink()
                excess -= size
                path.parent.rmdir()  # If that was its last.


task_postrun.connect(release)
request_finished.connect(release)
