"""This module handles the ways in which commands end."""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn


def interrupt_on_sigterm() -> None:
    """Treat a service manager's stop as Ctrl-C, also where the shell has masked that."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def leave(status: int) -> NoReturn:
    """Exit without waiting for other threads: a site's jobs are long, and safe to cut off."""
    if threading.active_count() == 1:
        sys.exit(status)
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)
