"""This module turns the agent's wheel into a command that works."""

import hashlib
import os
import platform
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.wording import bytes_apart
from barnraise.upkeep.installer import environments, platforms
from barnraise.upkeep.installer.builds import (
    AUTO,
    BUILD_VARIABLE,
    Build,
    builds_for,
    choose_build,
    obstacle,
)
from barnraise.upkeep.installer.cards import find_cards
from barnraise.upkeep.installer.packages import Pip
from barnraise.upkeep.installer.program import Program, Record, link_on_path, python_in

_LEAST_FREE_BYTES = 2 * 10**9


def install(wheel: Path, program: Program) -> None:
    platforms.require_python()
    platforms.require_system()
    with _alone_in(program):
        old = program.record()
        asked = os.environ.get(BUILD_VARIABLE) or (old.asked_build if old else AUTO)
        build = _build_for_this_machine(asked)
        new = Record(
            environment=secrets.token_hex(6),
            wheel_hash=hashlib.sha256(wheel.read_bytes()).hexdigest(),
            torch=build.requirement,
            python=f"{sys.version_info.major}.{sys.version_info.minor}",
            asked_build=asked,
        )
        like = None
        if old and (old.torch, old.python) == (new.torch, new.python):
            like = program.environments / old.environment
        if like and old and old.wheel_hash == new.wheel_hash and not environments.fault_of(like):
            print("The agent is up to date.")
            program.switch_to(replace(new, environment=old.environment))
        else:
            folder = program.environments / new.environment
            like = _fill(folder, like if like and like.is_dir() else None, wheel, build, program)
            program.switch_to(new)
            # Other machines that share this home may be running the last one.
            environments.remove_unused(folder, spared=like)
            print(f"Installed the agent in {program.folder}.")
        _offer_on_path(program)


def add_torch(python: Path) -> None:
    """Install the build of torch that suits this machine, unless that Python already has torch.

    Left to itself, pip takes gigabytes of CUDA on Linux, and no CUDA on Windows.
    """
    if not (pip := Pip(python)).has("torch"):
        platforms.require_system()
        pip.install_torch(_build_for_this_machine(os.environ.get(BUILD_VARIABLE) or AUTO))


def _build_for_this_machine(asked: str) -> Build:
    cards, system = find_cards(), platform.system()
    build = choose_build(cards, system, asked)
    for card in cards:
        if not builds_for(card, system):
            print(*obstacle(card))
    driven = [card.name for card in cards if build.name in builds_for(card, system)]
    print(f"Using torch's {build.name} build, for {', '.join(driven) or 'the processor'}.")
    return build


def _fill(
    folder: Path, like: Path | None, wheel: Path, build: Build, program: Program
) -> Path | None:
    """Install the agent in a new environment.

    Return the older environment whose packages it shares, if there is one.
    """
    print("Installing. This can take some minutes...", flush=True)
    try:
        if like:
            environments.create(folder, like)
            pip = Pip(python_in(folder), program.scratch)
            if pip.has("torch") and not _add_agent(pip, wheel, build, folder):
                return like
            print("The earlier packages do not work, so all are fetched again.", flush=True)
            shutil.rmtree(folder)
        _require_room(program)
        environments.create(folder, None)
        pip = Pip(python_in(folder), program.scratch)
        pip.install_torch(build)
        if fault := _add_agent(pip, wheel, build, folder):
            raise BarnraiseError(
                f"The new agent does not start ({fault}). Tell the site's operator."
            )
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return None


def _add_agent(pip: Pip, wheel: Path, build: Build, folder: Path) -> str:
    """Install the agent, and return why it does not start, or an empty string if it does."""
    if not pip.installs("--quiet", build.requirement, str(wheel)):
        raise BarnraiseError("pip could not install the agent. Mend what it says, and try again.")
    return environments.fault_of(folder)


def _require_room(program: Program) -> None:
    if (free := shutil.disk_usage(program.folder).free) < _LEAST_FREE_BYTES:
        has, least = bytes_apart(free, _LEAST_FREE_BYTES)
        raise BarnraiseError(
            f"The disk of {program.folder} has {has} free. Make room for "
            f"{least}, or several times that for a GPU, and try again."
        )


@contextmanager
def _alone_in(program: Program) -> Iterator[None]:
    program.environments.mkdir(parents=True, exist_ok=True)
    with program.lock.open("ab") as lock:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise BarnraiseError("Another install is under way. Wait for it to end.") from None
        except OSError:
            print("This disk has no locks, so start no second install while this one runs.")
        _clear_leftovers(program)
        program.scratch.mkdir(exist_ok=True)
        try:
            yield
        finally:
            _clear_leftovers(program)


def _clear_leftovers(program: Program) -> None:
    shutil.rmtree(program.scratch, ignore_errors=True)
    for replaced in program.command.parent.glob("*.old"):
        with suppress(PermissionError):  # It is still running.
            replaced.unlink()


def _offer_on_path(program: Program) -> None:
    if os.name == "nt":
        return
    link = link_on_path()
    with suppress(OSError):  # Something else of that name stays.
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(program.command)
    found = shutil.which(link.name)
    if not (found and Path(found).resolve() == program.command.resolve()):
        linked = link.resolve() == program.command.resolve()
        folder = link.parent if linked else program.command.parent
        print(f"To type plain `barnraise`, put {folder} at the start of your PATH.")
