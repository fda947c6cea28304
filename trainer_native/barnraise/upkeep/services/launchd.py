"""This module runs the agent on macOS, as one of the user's launch agents."""

import os
import plistlib
import time
from pathlib import Path

from barnraise.upkeep.services.launch import (
    RESTART_SECONDS,
    STOP_SECONDS,
    Launch,
    attempt,
    require,
    write_privately,
)

_LABEL = "org.barnraise.agent"
_REMEDY = "Sign in at the Mac's own screen, and allow the item under Login Items in the settings."
# launchd tells only success from failure, so status 1, which no retry mends, must pass for success.
_WRAPPER = """\
trap 'kill -TERM "$agent"; wait "$agent"; exit 0' TERM
"$@" >/dev/null 2>"$0" &
agent=$!
wait "$agent"
[ $? -le 1 ]
"""


def is_installed() -> bool:
    return _plist_file().exists()


def install(launch: Launch) -> str:
    job = {
        "Label": _LABEL,
        "ProgramArguments": ["/bin/sh", "-c", _WRAPPER, str(_log_file()), *launch.command],
        "EnvironmentVariables": launch.variables,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": RESTART_SECONDS,
        "ExitTimeOut": STOP_SECONDS,
    }
    _log_file().parent.mkdir(parents=True, exist_ok=True)
    write_privately(_plist_file(), plistlib.dumps(job))
    restart()
    return f"It runs while you are signed in. If it ends, the cause is in {_log_file()}."


def restart() -> None:
    _unload()
    attempt("launchctl", "enable", f"{_domain()}/{_LABEL}")
    require("launchctl", "bootstrap", _domain(), str(_plist_file()), remedy=_REMEDY)


def remove() -> None:
    _unload()
    _plist_file().unlink()
    _log_file().unlink(missing_ok=True)


def _unload() -> None:
    """Unload the job and wait for it to end, as `bootout` may return while work is handed in."""
    job, deadline = f"{_domain()}/{_LABEL}", time.monotonic() + STOP_SECONDS
    attempt("launchctl", "bootout", job)
    while not attempt("launchctl", "print", job).returncode and time.monotonic() < deadline:
        time.sleep(0.2)


def _domain() -> str:
    return f"gui/{os.getuid()}"


def _plist_file() -> Path:
    return Path.home() / "Library" / "LaunchAgents" / f"{_LABEL}.plist"


def _log_file() -> Path:
    return Path.home() / "Library" / "Logs" / "barnraise.log"
