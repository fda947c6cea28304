"""Windows starts this at sign-in. It runs the agent with no window, and again after a crash.

A copy runs outside the agent's environment, which updates replace, so it imports nothing of ours.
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
