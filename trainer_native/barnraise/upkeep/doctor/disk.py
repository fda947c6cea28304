"""This module checks that the agent can write, and that the room it is allowed is free."""

import os
import shutil
import tempfile
from pathlib import Path

from barnraise.home import HOME_VARIABLE
from barnraise.protocol.wording import bytes_apart
from barnraise.upkeep.doctor.findings import Finding, failed, ok, warning

_LEAST_FREE_BYTES = 500 * 10**6
_ELSEWHERE = f"or set {HOME_VARIABLE} to a folder elsewhere and link again"


def check_disk(folder: Path, allowed_bytes: float) -> Finding:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(bytes(4_096))
            os.fsync(file.fileno())
        free = shutil.disk_usage(nearest).free
    except OSError as error:
        detail = f"Cannot write in {nearest}: {error.strerror}."
        return failed("disk", detail, f"Check its rights and your quota, {_ELSEWHERE}.")
    has, most = bytes_apart(free, allowed_bytes)
    detail = f"{has} is free for {folder}, and you allow {most}."
    if free < _LEAST_FREE_BYTES:
        return failed("disk", detail, f"Make room, {_ELSEWHERE}.")
    if free < allowed_bytes:
        return warning("disk", detail, "Make room, or allow less: `barnraise set disk_gb N`.")
    return ok("disk", detail)
