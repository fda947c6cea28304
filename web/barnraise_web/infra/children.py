"""This module runs long or untrusted work in a child process.

Unlike a thread, a process can be limited and killed.
"""

import logging
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from typing import TypeVar, get_type_hints

import psutil
from django.conf import settings

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Message, Problem
from barnraise.protocol.progress import Activity, report
from barnraise.protocol.wording import short_bytes, short_duration
from barnraise_web.infra import child, outages

Request = TypeVar("Request", bound=Message)
Answer = TypeVar("Answer", bound=Message)

_LOOK_EVERY_SECONDS = 0.2
_ACTIVITY = re.compile(f"\n{child.ACTIVITY}(.+)\n")
_TAIL_BYTES = 2_000

logger = logging.getLogger(__name__)


def call(
    function: Callable[[Request], Answer],
    request: Request,
    seconds: float,
    still_wanted: Callable[[], bool] = lambda: True,
) -> Answer:
    """Run `function(request)` in a child process, and return its answer or raise its refusal.

    Work that passes the limit on time or memory is refused too.
    """
    command = [child.__name__, function.__module__, function.__name__, str(os.getpid())]
    status, output, errors = _run(command, request.model_dump_json(), seconds, still_wanted)
    if status:
        outages.blame_a_full_disk()
    if status == child.REFUSED:
        problem = Problem.model_validate_json(output)
        raise RefusedError(problem.code, problem.reason)
    if status:  # The same input would end the same way, so there is no use in trying again.
        logger.error("%s ended with status %d:\n%s", function.__name__, status, errors)
        raise RefusedError(
            Code.BAD_DATA,
            "The site failed at reading that. Try another format, or tell the operator.",
        )
    answer: Answer = get_type_hints(function)["return"].model_validate_json(output)
    return answer


def _run(
    module: list[str], request: str, seconds: float, still_wanted: Callable[[], bool]
) -> tuple[int, str, str]:
    deadline, pipe = time.monotonic() + seconds, subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-P", "-m", *module],
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            assert process.stdin
            process.stdin.write(request)
            while True:
                try:
                    output, errors = process.communicate(timeout=_LOOK_EVERY_SECONDS)
                    return process.returncode, output, _ACTIVITY.sub("", errors)
                except subprocess.TimeoutExpired as unfinished:
                    _report_newest(unfinished.stderr or b"")
                if not still_wanted():
                    raise RefusedError(Code.WRONG_STATE, "The work was cancelled.")
                if time.monotonic() > deadline:
                    raise _over_limit(short_duration(seconds))
                if _private_bytes(process.pid) > settings.WORK_MEMORY_BYTES:
                    raise _over_limit(f"{short_bytes(settings.WORK_MEMORY_BYTES)} of memory")
        finally:
            process.kill()


def _report_newest(errors: bytes) -> None:
    for line in _ACTIVITY.findall(errors[-_TAIL_BYTES:].decode(errors="replace"))[-1:]:
        activity = Activity.model_validate_json(line)
        report(activity.text, activity.share)


def _private_bytes(pid: int) -> int:
    """Return the bytes of memory that a process uses, without its mapped files.

    The system takes the pages of those files back when it needs them.
    """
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
