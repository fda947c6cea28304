"""This module makes, tries and removes the program's virtual environments."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from barnraise.protocol.errors import BarnraiseError
from barnraise.upkeep.installer.program import SCRIPTS, python_in

_TRIAL = "import torch, barnraise.cli.main as cli; cli.build_app()"
_LIST_PROGRAMS = """
import psutil
for process in psutil.process_iter(["cmdline"]):
    print(ascii((process.info["cmdline"] or [""])[0]))
"""


def create(folder: Path, like: Path | None) -> None:
    """Make a virtual environment in `folder`.

    If `like` is given, the new one gets all of its packages but the agent, so that torch is not
    fetched again.
    """
    options = ["--without-pip"] if like else []
    if subprocess.run([sys.executable, "-I", "-m", "venv", *options, folder]).returncode:
        raise BarnraiseError(f"Could not make {folder}. Mend what Python says, and try again.")
    if like:
        _share(like, folder, os.fsencode(like), os.fsencode(folder))


def fault_of(folder: Path) -> str:
    """Return why the agent in that environment does not start, or an empty string if it does."""
    try:
        done = _python(folder, _TRIAL)
    except OSError as error:
        return str(error)
    return (done.stderr.strip() or "it crashed").splitlines()[-1] if done.returncode else ""


def remove_unused(current: Path, spared: Path | None) -> None:
    running = _python(current, _LIST_PROGRAMS)
    if running.returncode:
        return
    for folder in current.parent.iterdir():
        if folder not in (current, spared) and folder.name not in running.stdout:
            shutil.rmtree(folder, ignore_errors=True)


def _python(folder: Path, code: str) -> subprocess.CompletedProcess[str]:
    command = [str(python_in(folder)), "-I", "-c", code]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")


def _share(source: Path, target: Path, old_root: bytes, new_root: bytes) -> None:
    """Copy an environment's packages, other than the agent, by hard links that take no space.

    This is safe because pip replaces files, and never writes into one.
    """
    for path in source.iterdir():
        twin = target / path.name
        if source.name == "site-packages" and path.name.partition("-")[0] == "barnraise":
            continue
        if path.is_dir() and not path.is_symlink():
            twin.mkdir(exist_ok=True)
            _share(path, twin, old_root, new_root)
        elif os.path.lexists(twin):
            continue
        elif path.is_symlink():
            twin.symlink_to(path.readlink())
        elif source.name == SCRIPTS and old_root in (content := path.read_bytes()):
            twin.write_bytes(content.replace(old_root, new_root))  # A script names its Python.
            shutil.copymode(path, twin)
        else:
            try:
                twin.hardlink_to(path)
            except OSError:
                shutil.copy2(path, twin)
