"""This module says what a service starts, and holds what the three kinds of service share."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from barnraise.home import HOME_VARIABLE
from barnraise.protocol.errors import BarnraiseError
from barnraise.upkeep.installer.program import running_program

STOP_SECONDS = 75
"""A service waits this long for the agent to stop. The agent hands in its work within 60 s."""
RESTART_SECONDS = 30
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy", "ws_proxy", "wss_proxy")
_CARRIED = {
    *_PROXIES,
    *map(str.upper, _PROXIES),
    *("SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"),
    "HSA_OVERRIDE_GFX_VERSION",
}


@dataclass(frozen=True)
class Launch:
    command: list[str]
    variables: dict[str, str]


def launch_for(home: Path) -> Launch:
    """Return the command and variables that start `barnraise run` as this terminal would."""
    program = running_program()
    command = [str(program.command)] if program else [sys.executable, "-P", "-m", "barnraise"]
    variables = {name: value for name, value in os.environ.items() if name in _CARRIED}
    variables[HOME_VARIABLE] = str(home)
    for text in (*command, *variables.values()):
        if not text.isprintable():
            raise BarnraiseError(
                "A path or a proxy variable holds a control character, which a service cannot "
                "take. Use one without."
            )
    return Launch([*command, "run"], variables)


def write_privately(path: Path, content: bytes) -> None:
    """Write a file that only its owner can read, because a proxy's address may hold a password."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    draft.touch(mode=0o600)
    draft.write_bytes(content)
    draft.replace(path)


def attempt(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except FileNotFoundError:
        return subprocess.CompletedProcess(command, 127, "", f"there is no {command[0]} here")


def require(*command: str, remedy: str) -> None:
    if (done := attempt(*command)).returncode:
        cause = done.stderr.strip().rstrip(".") or f"status {done.returncode}"
        raise BarnraiseError(f"`{' '.join(command)}` failed: {cause}. {remedy}")
