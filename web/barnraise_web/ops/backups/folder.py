"""This module reads and writes a backup's files. It can be imported before Django is set up.

manifest.json                      names the one good snapshot, and is written last
snapshots/NAME/blobs.jsonl.gz      a line [store, hash] for each blob
snapshots/NAME/TABLE.jsonl.gz      a line of values for each row
blobs/HA/HASH                      shared by all stores, and from one backup to the next
"""

import gzip
import hmac
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.hashing import blob_of

FORMAT = 2
MANIFEST, BLOB_LIST = "manifest.json", "blobs.jsonl.gz"
_SECRET_KEY = "secret-key"

Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Table(BaseModel):
    columns: list[str]
    rows: int
    last_id: int = Field(description="The highest that was ever given out, or 0.")


class Manifest(BaseModel):
    format: int
    release: str
    taken_at: datetime
    key_fingerprint: str = Field("", description="Of the secret key. Format 1 has the key itself.")
    snapshot: Name
    migrations: list[tuple[str, str]]
    tables: dict[Name, Table]
    files: dict[Name, str] = Field(description="The snapshot's, with their hashes.")
    lost: list[tuple[str, str]] = Field(description="Blobs that the site itself did not have.")


@dataclass(frozen=True)
class Backup:
    root: Path

    def snapshot(self, name: str) -> Path:
        return self.root / "snapshots" / name

    def blob(self, blob_hash: str) -> Path:
        return self.root / "blobs" / blob_hash[:2] / blob_hash

    def manifest(self) -> Manifest:
        try:
            content = json.loads((self.root / MANIFEST).read_bytes())
            if content["format"] > FORMAT:
                raise BarnraiseError(f"A later release made {self.root}. Upgrade Barnraise first.")
            return Manifest.model_validate(content)
        except (FileNotFoundError, NotADirectoryError):
            raise BarnraiseError(f"{self.root} holds no finished backup.") from None
        except (ValidationError, ValueError, KeyError, TypeError):
            raise damaged(self.root / MANIFEST) from None

    def checked(self, manifest: Manifest, name: str) -> Path:
        """Return the path of one of the snapshot's files, and refuse a missing or changed file."""
        path = self.snapshot(manifest.snapshot) / name
        if not path.is_file() or blob_of(path).hash != manifest.files.get(name):
            raise damaged(path)
        return path

    def key_file(self) -> Path | None:
        """Return the secret key's file, which only a backup in format 1 holds, or else None."""
        manifest = self.manifest()
        return None if manifest.key_fingerprint else self.checked(manifest, _SECRET_KEY)

    def is_of_key(self, key: str) -> bool:
        if path := self.key_file():
            return path.read_text() == key
        return self.manifest().key_fingerprint == fingerprint_of(key)


def fingerprint_of(key: str) -> str:
    return hmac.new(key.encode(), b"backup", "sha256").hexdigest()


def rows_file(table: str) -> str:
    return f"{table}.jsonl.gz"


def damaged(path: Path) -> BarnraiseError:
    return BarnraiseError(f"The backup is damaged: {path} is missing or has changed.")


@contextmanager
def writing(path: Path) -> Iterator[Any]:
    """Open a file for writing.

    Only its owner can read the file, and it appears whole or not at all.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.draft")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync_folders(folders: Iterable[Path]) -> None:
    """Flush the folders to disk, so that a power cut cannot undo the renames in them."""
    for folder in folders if os.name == "posix" else ():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_lines(path: Path, values: Iterable[object]) -> int:
    """Write the values as gzipped lines of JSON, and return how many there were.

    Times, UUIDs, decimals and bytes are written as their `str`, which loses nothing.
    """
    count, encode = 0, json.JSONEncoder(separators=(",", ":"), default=str).encode
    with writing(path) as file, gzip.open(file, "wt", 3, "ascii", newline="\n") as lines:
        for value in values:
            lines.write(f"{encode(value)}\n")
            count += 1
    return count


def read_lines(path: Path) -> Iterator[Any]:
    with gzip.open(path, "rt", encoding="ascii") as lines:
        yield from map(json.loads, lines)
