"""Bytes addressed by their hash, in a folder for each run or project."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from django.conf import settings

from barnraise.protocol.hashing import blob_of
from barnraise.protocol.messages import Blob

_CHUNK_BYTES = 1024 * 1024


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


@dataclass(frozen=True)
class Store:
    name: str

    @property
    def folder(self) -> Path:
        folder: Path = settings.DATA_DIR / "blobs" / self.name
        return folder

    def path(self, blob_hash: str) -> Path:
        return self.folder / blob_hash

    def put(self, chunks: Iterable[bytes]) -> Blob:
        with scratch_folder() as folder:
            with (folder / "blob").open("wb") as file:
                file.writelines(chunks)
            return self.take(folder / "blob")

    def take(self, scratch_file: Path) -> Blob:
        """Move a file of a scratch folder in. It is on disk, whole, before any row can name it."""
        blob = blob_of(scratch_file)
        with scratch_file.open("r+b") as file:
            os.fsync(file.fileno())
        self.path(blob.hash).parent.mkdir(parents=True, exist_ok=True)
        scratch_file.replace(self.path(blob.hash))
        _sync_folder(self.path(blob.hash).parent)
        return blob

    def adopt(self, other: "Store", blob_hash: str) -> None:
        """Have another store's blob too, in the same bytes of the disk if it allows that."""
        with scratch_folder() as folder:
            try:
                (folder / "blob").hardlink_to(other.path(blob_hash))
            except OSError:
                shutil.copyfile(other.path(blob_hash), folder / "blob")
            self.take(folder / "blob")

    def read(self, blob_hash: str) -> bytes:
        return self.path(blob_hash).read_bytes()

    async def stream(self, blob_hash: str, start: int = 0) -> AsyncIterator[bytes]:
        """For responses. Under ASGI, Django would gather a plain iterator in memory first."""
        with self.path(blob_hash).open("rb") as file:
            file.seek(start)
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                yield chunk

    def delete(self, blob_hash: str) -> None:
        self.path(blob_hash).unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def chunks_of(source: Readable) -> Iterator[bytes]:
    while chunk := source.read(_CHUNK_BYTES):
        yield chunk


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder on the same disk as the blobs."""
    _scratch_root().mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_scratch_root()) as folder:
        yield Path(folder)


def clear_scratch() -> None:
    """Remove what a crash left half written. Only for a site that is not yet serving."""
    shutil.rmtree(_scratch_root(), ignore_errors=True)


def _sync_folder(folder: Path) -> None:
    """Or a power cut could undo a rename after the database has come to rely on it."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _scratch_root() -> Path:
    root: Path = settings.DATA_DIR / "scratch"
    return root
