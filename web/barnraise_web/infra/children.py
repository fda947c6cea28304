"""Long or untrusted work in a child process, which unlike a thread can be limited and killed."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.wording import short_bytes, short_duration

_LOOK_EVERY_SECONDS = 0.2


def run_module(
    module: str, request: str, seconds: float, memory_bytes: int, still_wanted: Callable[[], bool]
) -> str:
    """Run `python -m module` with `request` as its input, and return its output."""
    deadline = time.monotonic() + seconds
    pipe = subprocess.PIPE
    command = [sys.executable, "-P", "-m", module]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, encoding="utf-8") as child:
        try:
            assert child.stdin
            child.stdin.write(request)
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, errors = child.communicate(timeout=_LOOK_EVERY_SECONDS)
                    break
                if not still_wanted():
                    raise RefusedError(Code.WRONG_STATE, "The work was cancelled.")
                if time.monotonic() > deadline:
                    raise _over_limit(short_duration(seconds))
                if _private_bytes(child.pid) > memory_bytes:
                    raise _over_limit(f"{short_bytes(memory_bytes)} of memory")
        finally:
            child.kill()
    if child.returncode:
        raise RuntimeError(f"{module} ended with status {child.returncode}:\n{errors}")
    return output


def _private_bytes(pid: int) -> int:
    """Mapped files do not count: the system takes those pages back when it needs them."""
    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))


def _over_limit(limit: str) -> RefusedError:
    return RefusedError(
        Code.TOO_LARGE,
        f"The work needs more than the {limit} that this site allows. Use less data, "
        "or ask the operator.",
    )
