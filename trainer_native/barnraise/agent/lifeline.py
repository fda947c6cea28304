"""This module ends a process when another one ends, even if that other one is killed."""

import os
import threading
import time
from contextlib import suppress

import psutil

_LOOK_EVERY_SECONDS = 0.5


def exit_with(pid: int) -> None:
    def watch() -> None:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_LOOK_EVERY_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
