"""Other agents on this machine, whichever user or site they belong to."""

import os
from contextlib import suppress

import psutil
from pydantic import ValidationError

from barnraise.agent.orders import Setup
from barnraise.agent.trainer import CHILD_MODULE


def neighbours_on(unit: str) -> tuple[int, bool]:
    """How many other agents train on it, and whether one of them was there before this one."""
    own, others = float("inf"), {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, ValidationError):
            words = process.cmdline()
            if words[-2:-1] == [CHILD_MODULE] and Setup.model_validate_json(words[-1]).unit == unit:
                others[process.pid] = (process.ppid(), process.create_time())
    # On Windows a virtual environment's python starts the real one, with the same words.
    started = []
    for parent, at in others.values():
        if parent == os.getpid():
            own = at
        elif parent not in others:
            started.append(at)
    return len(started), any(at < own for at in started)
