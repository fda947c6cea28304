"""This module takes the agent off a machine."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from barnraise.agent.folders import Folders
from barnraise.client.credentials import find_credentials
from barnraise.client.linking import leave_site
from barnraise.protocol.errors import BarnraiseError
from barnraise.upkeep.installer.program import Program, link_on_path

_REMOVE_LATER = """\
Wait-Process -Id $env:BARNRAISE_PID -ErrorAction SilentlyContinue
Start-Sleep 3
Remove-Item -LiteralPath ($env:BARNRAISE_PATHS -split '\\|') -Recurse -Force -ErrorAction Ignore
[IO.Directory]::Delete($env:BARNRAISE_FOLDER)
[IO.Directory]::Delete((Split-Path $env:BARNRAISE_FOLDER))
"""


def agent_paths(folders: Folders) -> list[Path]:
    """Return the agent's files and folders in this home, or nothing if no agent has used it.

    In a folder that no agent has used, a `cache` is someone else's.
    """
    token = folders.home / "device.json"
    if not (token.exists() or (folders.settings.exists() and folders.state.exists())):
        return []
    paths = [*folders.own_paths(), token.with_suffix(".part"), token]
    return [path for path in paths if os.path.lexists(path)]


def unlink_on_site(home: Path) -> str:
    """Revoke this machine's token on its site, and return a sentence that says how that went."""
    try:
        linked = find_credentials("device", home)
    except BarnraiseError:
        return "The token is damaged, so revoke this device on your site's dashboard."
    if not linked:
        return "This machine was not linked."
    return leave_site(linked, force=True)


def remove_paths(paths: Iterable[Path]) -> None:
    """Delete these files and folders. A symbolic link goes, and what it points to stays."""
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def remove_program(program: Program) -> None:
    """Delete the installed program. The caller can import nothing afterwards."""
    if sys.platform == "win32":
        _take_off_path(program.command.parent)
        _remove_once_ended(program)
    else:
        if link_on_path().is_symlink() and link_on_path().readlink() == program.command:
            link_on_path().unlink()
        remove_paths(program.own_paths())
        remove_if_empty(program.folder, program.folder.parent)


def _take_off_path(folder: Path) -> None:
    if sys.platform == "win32":
        import winreg

        rights = winreg.KEY_READ | winreg.KEY_WRITE
        with (
            suppress(FileNotFoundError),
            winreg.OpenKey(winreg.HKEY_CURRENT_USER, "Environment", access=rights) as key,
        ):
            stored, kind = winreg.QueryValueEx(key, "Path")
            others = [entry for entry in stored.split(";") if Path(entry) != folder]
            winreg.SetValueEx(key, "Path", 0, kind, ";".join(others))


def _remove_once_ended(program: Program) -> None:
    """Have PowerShell delete the program once this process has ended.

    Windows does not delete a program that is running.
    """
    orders = {
        "BARNRAISE_PID": str(os.getpid()),
        "BARNRAISE_PATHS": "|".join(map(str, program.own_paths())),
        "BARNRAISE_FOLDER": str(program.folder),
    }
    subprocess.Popen(
        ["powershell", "-NoProfile", "-Command", "; ".join(_REMOVE_LATER.splitlines())],
        env=os.environ | orders,
        cwd=Path.home(),
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
