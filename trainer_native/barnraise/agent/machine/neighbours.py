"""This module finds other agents on this machine, whichever user or site they belong to."""

import os
from contextlib import suppress

import psutil
from pydantic import ValidationError

from barnraise.agent.orders import Setup
from barnraise.agent.trainer import CHILD_MODULE


def neighbours_on(unit: str) -> tuple[int, bool]:
    """Return how many other agents train on the unit, and whether any was there before this one."""
    own, own_group, others = float("inf"), None, {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, ValidationError):
            words = process.cmdline()
            if words[-2:-1] != [CHILD_MODULE]:
                continue
            if (setup := Setup.model_validate_json(words[-1])).unit == unit:
                group = setup.place.port if setup.place else process.pid
                others[process.pid] = (process.ppid(), process.create_time(), group)
    # On Windows a virtual environment's python starts the real one, with the same words.
    started = []
    for parent, at, group in others.values():
        if parent == os.getpid():
            own, own_group = at, group
        elif parent not in others:
            started.append((at, group))
    strangers = [at for at, group in started if group != own_group]
    return len(strangers), any(at < own for at in strangers)
