"""This module runs the agent as a unit of the user's own systemd."""

import os
from pathlib import Path

from barnraise.upkeep.services.launch import (
    RESTART_SECONDS,
    STOP_SECONDS,
    Launch,
    attempt,
    require,
    write_privately,
)

_UNIT = "barnraise.service"
_REMEDY = (
    "A service needs systemd, and a session that you signed in to, not one from su or sudo. "
    "Otherwise start `barnraise run` in tmux, or from your own start-up script."
)


def unit_text(launch: Launch) -> str:
    # systemd refuses a program whose own path has a quote, but takes any argument.
    words = ["/bin/sh", "-c", 'exec "$0" "$@"', *launch.command]
    command = " ".join(_quoted(word).replace("$", "$$") for word in words)
    variables = [f"Environment={_quoted(f'{k}={v}')}" for k, v in sorted(launch.variables.items())]
    lines = [
        "[Unit]",
        "Description=Barnraise agent",
        "StartLimitIntervalSec=0",
        "",
        "[Service]",
        f"ExecStart={command}",
        *variables,
        "Restart=on-failure",
        f"RestartSec={RESTART_SECONDS}",
        "# Status 1 is for what no retry mends.",
        "RestartPreventExitStatus=1",
        "# The supervisor stops the training itself, and outlives its lack of memory.",
        "KillMode=mixed",
        "OOMPolicy=continue",
        f"TimeoutStopSec={STOP_SECONDS}",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return "\n".join([*lines, ""])


def is_installed() -> bool:
    return _unit_file().exists()


def install(launch: Launch) -> str:
    _systemctl("show-environment")
    write_privately(_unit_file(), unit_text(launch).encode())
    _systemctl("daemon-reload")
    _systemctl("enable", _UNIT)
    restart()
    log = "Its log: journalctl --user -u barnraise"
    if "yes" in attempt("loginctl", "show-user", str(os.getuid()), "--property=Linger").stdout:
        return f"It starts with the machine. {log}"
    return f"It runs while you are signed in, or always after `loginctl enable-linger`. {log}"


def restart() -> None:
    _systemctl("restart", _UNIT)


def remove() -> None:
    _systemctl("disable", "--now", _UNIT)
    _unit_file().unlink()
    _systemctl("daemon-reload")
    attempt("systemctl", "--user", "reset-failed", _UNIT)


def _unit_file() -> Path:
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return settings / "systemd" / "user" / _UNIT


def _systemctl(*arguments: str) -> None:
    require("systemctl", "--user", *arguments, remedy=_REMEDY)


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'
