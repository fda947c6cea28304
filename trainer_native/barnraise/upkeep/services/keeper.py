"""This script runs the agent on Windows with no window, and starts it again after a crash.

Windows starts a copy of it at sign-in. The copy runs outside the agent's environment, which updates
replace, so the script imports nothing from Barnraise.
"""

import json
import os
import subprocess
import time
from pathlib import Path


def keep(orders_file: Path) -> None:
    orders = json.loads(orders_file.read_bytes())
    while True:
        with orders_file.with_suffix(".log").open("wb") as log:
            status = subprocess.call(
                [*orders["command"], "--stop-with", str(os.getpid())],
                env=os.environ | orders["variables"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        if status in (0, 1):  # No retry mends status 1.
            return
        time.sleep(orders["restart_seconds"])


if __name__ == "__main__":
    keep(Path(__file__).with_suffix(".json"))
