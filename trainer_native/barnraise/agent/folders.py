"""This module says where an agent keeps its files. Agents and machines can share one home."""

import json
import os
import re
import socket
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

Record = TypeVar("Record", bound=BaseModel)

MACHINE_VARIABLE = "BARNRAISE_MACHINE"
_NETWORK_FILE_SYSTEMS = re.compile(r"nfs|lustre|gpfs|beegfs|ceph|cifs|smb|afs|panfs|weka|gluster")
_FORMAT = 1


class _Stamp(BaseModel):
    format: int = _FORMAT


@dataclass(frozen=True)
class Slot:
    """A slot is one device's own folder."""

    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def outbox(self) -> Path:
        return self.folder / "outbox"

    @property
    def scratch(self) -> Path:
        """Return the training process's scratch folder, which is emptied when the process ends."""
        return self.folder / "scratch"

    def lock(self) -> FileLock:
        """Return the lock that an agent holds while it drives the device."""
        return FileLock(self.folder / "lock", thread_local=False)

    def is_running(self) -> bool:
        with suppress(Timeout), self.lock().acquire(timeout=0):
            return False
        return True

    def has_parcel(self) -> bool:
        return (self.outbox / "label.json").exists()


@dataclass(frozen=True)
class Folders:
    home: Path

    @property
    def settings(self) -> Path:
        return self.home / "settings.toml"

    @property
    def cache(self) -> Path:
        return self.home / "cache"

    @property
    def state(self) -> Path:
        """Return the folder for locks, and for the counts that all the devices share."""
        return self.home / "state"

    def log(self) -> Path:
        name = self._of_this_machine("agent.log")
        return (self.home if name == "agent.log" else self.state) / name

    def slot_here(self, unit: str) -> Slot:
        return Slot(self.home / "devices" / self._of_this_machine(unit))

    def slots(self) -> list[Slot]:
        return [Slot(path) for path in sorted(self.home.glob("devices/*")) if path.is_dir()]

    def own_paths(self) -> list[Path]:
        """Return every path that `barnraise run` keeps in this home."""
        names = ("devices", "agent.log", "agent.log.1", "settings.broken.toml")
        return [self.settings, self.cache, self.state, *(self.home / name for name in names)]

    def _of_this_machine(self, thing: str) -> str:
        """Return a name for `thing`, with the machine's name only if others may share the home.

        A laptop or a container can change its host name, and must not become a new device by that.
        """
        name = os.environ.get(MACHINE_VARIABLE, "")
        if not name and ("SLURM_JOB_ID" in os.environ or _is_on_a_network(self.home.resolve())):
            name = socket.gethostname()
        return re.sub(r"[^a-z0-9.]+", "-", f"{name[:70]}-{thing}".lower()).lstrip("-.")


def read_record(path: Path, kind: type[Record]) -> Record | None:
    """Read a record, or return None if the file is missing, damaged, or from a later release."""
    with suppress(OSError, ValidationError):
        if _Stamp.model_validate_json(content := path.read_bytes()).format <= _FORMAT:
            return kind.model_validate_json(content)
    return None


def write_record(path: Path, record: BaseModel) -> None:
    write_whole(path, json.dumps({"format": _FORMAT} | record.model_dump(mode="json")).encode())


def write_whole(path: Path, content: bytes) -> None:
    """Write a file atomically, so that readers see either the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def _is_on_a_network(folder: Path) -> bool:
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return bool(nearest and _NETWORK_FILE_SYSTEMS.search(nearest.fstype))
