"""Install a Barnraise site's agent for this user, in a virtual environment of its own.

    python3 install.py SITE      the agent of that site; run it again to upgrade
    python3 install.py --torch   only torch, into the Python that runs this

Uses the standard library alone, and starts on Pythons too old for the agent, to say so.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

OLDEST_PYTHON = (3, 11)
CPU_TORCH = "torch==2.13.0+cpu"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def succeeds(*command: str | Path, quietly: bool = False) -> bool:
    return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=quietly).returncode


def pip_installs(python: Path, *arguments: str, quietly: bool = False) -> bool:
    options = ["--quiet", "--disable-pip-version-check"]
    return succeeds(python, "-m", "pip", "install", *options, *arguments, quietly=quietly)


def has_nvidia_card() -> bool:
    return bool(shutil.which("nvidia-smi")) and succeeds("nvidia-smi", "-L", quietly=True)


def install_torch(python: Path) -> None:
    """On Linux, PyPI's torch brings gigabytes of CUDA. With no card, take the CPU build first."""
    if sys.platform != "linux" or has_nvidia_card():
        return
    if succeeds(python, "-m", "pip", "show", "torch", quietly=True):
        return
    print("No NVIDIA card here: installing the CPU build of torch...", flush=True)
    # The indexes that pip is set up with come first, for machines behind a mirror.
    if not (
        pip_installs(python, "--no-deps", CPU_TORCH, quietly=True)
        or pip_installs(python, "--no-deps", CPU_TORCH, "--index-url", CPU_INDEX)
    ):
        sys.exit(f"Could not get {CPU_TORCH}. Run `{python} -m pip install torch`, then try again.")


def wheel_of(site: str) -> str:
    try:
        with urllib.request.urlopen(f"{site}/api/v1/", timeout=30) as response:
            return str(json.load(response)["agent"])
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"Cannot reach a Barnraise site at {site}: {error}. Copy the line again.")


def install_agent(site: str) -> Path:
    """Returns the command."""
    wheel = wheel_of(site)
    data = Path(os.environ.get("LOCALAPPDATA") or Path.home() / ".local" / "share")
    environment = data / "barnraise" / "program"
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    if not succeeds(sys.executable, "-m", "venv", environment):
        sys.exit("Could not make a virtual environment. On Debian or Ubuntu, install python3-venv.")
    python = programs / "python"
    install_torch(python)
    print("Installing the agent. This can take a few minutes...", flush=True)
    # Forced, because a site's code can change while its version number does not.
    if not (
        pip_installs(python, "--force-reinstall", "--no-deps", "--no-cache-dir", wheel)
        and pip_installs(python, wheel)
    ):
        sys.exit("pip could not install the agent. Its message is above.")
    return programs / "barnraise"


def offer_on_path(command: Path) -> str:
    """Link the command from the user's own folder of programs. Returns what to type."""
    link = Path.home() / ".local" / "bin" / command.name
    if os.name != "nt" and not os.path.lexists(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(command)
    found = shutil.which(command.name)
    if found and Path(found).resolve() == command.resolve():
        return command.name
    folder = link.parent if link.resolve() == command.resolve() else command.parent
    print(f"To type plain `barnraise`, put {folder} on your PATH.")
    return str(command)


def main(arguments: list[str]) -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"Barnraise needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    if len(arguments) != 1:
        sys.exit(__doc__)
    if arguments == ["--torch"]:
        install_torch(Path(sys.executable))
    else:
        site = arguments[0].rstrip("/")
        print(f"Installed. Next: {offer_on_path(install_agent(site))} link {site}")


if __name__ == "__main__":
    main(sys.argv[1:])
