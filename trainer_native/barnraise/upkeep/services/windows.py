"""This module runs the agent on Windows, as a program that starts at the user's sign-in.

A true Windows service would need an administrator.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from barnraise.protocol.errors import BarnraiseError
from barnraise.upkeep.services import keeper
from barnraise.upkeep.services.launch import (
    RESTART_SECONDS,
    STOP_SECONDS,
    Launch,
    attempt,
    require,
    write_privately,
)

_ENTRY = (r"HKCU\Software\Microsoft\Windows\CurrentVersion\Run", "/v", "Barnraise", "/f")
_MAX_ENTRY_LENGTH = 260
_REMEDY = "Ask whoever manages this machine, or start `barnraise run` yourself."


def is_installed() -> bool:
    return _file(".json").exists()


def install(launch: Launch) -> str:
    if len(line := subprocess.list2cmdline(_keeper_command())) > _MAX_ENTRY_LENGTH:
        raise BarnraiseError(
            f"Windows starts no line of over {_MAX_ENTRY_LENGTH} characters at sign-in, and this "
            f"one is {line}. Put a shortcut to it in the folder shell:startup."
        )
    require("reg", "add", *_ENTRY, "/d", line, remedy=_REMEDY)
    orders = {"format": 1, "restart_seconds": RESTART_SECONDS} | vars(launch)
    write_privately(_file(".py"), Path(keeper.__file__).read_bytes())
    write_privately(_file(".json"), json.dumps(orders).encode())
    restart()
    return f"It runs while you are signed in. If it ends, the cause is in {_file('.log')}."


def restart() -> None:
    _stop()
    subprocess.Popen(
        _keeper_command(),
        cwd=Path.home(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def remove() -> None:
    attempt("reg", "delete", *_ENTRY)
    _stop()
    for suffix in (".py", ".json", ".log"):
        _file(suffix).unlink(missing_ok=True)


def _stop() -> None:
    """Kill the keeper, and wait for the agent to end.

    Windows has no SIGTERM, so the agent ends when it sees that its keeper has gone.
    """
    for process in psutil.process_iter(["cmdline"]):
        if (process.info["cmdline"] or [])[-2:] == _keeper_command()[1:]:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                process.kill()
                psutil.wait_procs(family, STOP_SECONDS)


def _keeper_command() -> list[str]:
    return [str(Path(sys.base_prefix) / "pythonw.exe"), "-I", str(_file(".py"))]


def _file(suffix: str) -> Path:
    return Path(os.environ["LOCALAPPDATA"]) / "barnraise" / f"service{suffix}"
