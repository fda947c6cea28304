"""This module lays out the folder that the install line makes.

Each install is a virtual environment of its own, and the command is pointed at it only when it is
whole. So an install that fails or is cut off changes nothing, and a running agent keeps its files.
"""

import json
import os
import shlex
import sys
from dataclasses import asdict, dataclass, fields
from pathlib import Path

_WINDOWS = os.name == "nt"
SCRIPTS = "Scripts" if _WINDOWS else "bin"
_SUFFIX = ".exe" if _WINDOWS else ""


@dataclass(frozen=True)
class Record:
    environment: str
    wheel_hash: str
    torch: str
    python: str
    asked_build: str
    format: int = 1


@dataclass(frozen=True)
class Program:
    folder: Path

    @property
    def environments(self) -> Path:
        return self.folder / "environments"

    @property
    def command(self) -> Path:
        """Return the path of the `barnraise` command, which is the same for every version."""
        return self.folder / "bin" / f"barnraise{_SUFFIX}"

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    @property
    def lock(self) -> Path:
        return self.folder / "lock"

    @property
    def record_file(self) -> Path:
        return self.folder / "installed.json"

    def own_paths(self) -> list[Path]:
        """Return the program's paths, with the Python and downloads that the install line adds."""
        names = [self.environments, self.command.parent, self.scratch, self.lock]
        names += [self.folder / "python", *self.folder.glob("download.*")]
        return [*names, self.record_file.with_suffix(".part"), self.record_file]

    def record(self) -> Record | None:
        try:
            stored = json.loads(self.record_file.read_bytes())
            return Record(**{field.name: stored[field.name] for field in fields(Record)})
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def switch_to(self, record: Record) -> None:
        environment = self.environments / record.environment
        self.command.parent.mkdir(exist_ok=True)
        if _WINDOWS:
            if self.command.exists():  # A running program can be renamed, but not replaced.
                self.command.replace(self.command.with_suffix(f".{os.getpid()}.old"))
            _replace(self.command, (environment / SCRIPTS / self.command.name).read_bytes())
        else:  # pip's own script cannot take every path.
            python = shlex.quote(str(python_in(environment)))
            for name, module in (("torchrun", "torch.distributed.run"), ("barnraise", "barnraise")):
                script = f'#!/bin/sh\nexec {python} -I -m {module} "$@"\n'
                _replace(self.command.with_name(name), os.fsencode(script), mode=0o755)
        _replace(self.record_file, json.dumps(asdict(record)).encode())


def running_program() -> Program | None:
    """Return the program that is running, or None for a clone or another kind of install."""
    program = Program(Path(sys.prefix).parent.parent)
    ours = program.environments == Path(sys.prefix).parent and program.record_file.exists()
    return program if ours else None


def python_in(environment: Path) -> Path:
    return environment / SCRIPTS / f"python{_SUFFIX}"


def link_on_path() -> Path:
    """Return where the link that puts `barnraise` on the PATH goes.

    Windows has no such link, because there the command's own folder is put on the PATH.
    """
    return Path.home() / ".local" / "bin" / "barnraise"


def _replace(path: Path, content: bytes, mode: int = 0o644) -> None:
    draft = path.with_suffix(".part")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.chmod(mode)
    draft.replace(path)
