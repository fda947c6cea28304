"""Downloaded blobs, under their hashes."""

from pathlib import Path

from barnraise.client.transport import Transport
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.messages import Blob

MAX_CACHE_BYTES = 2_000_000_000


class Cache:
    def __init__(self, folder: Path, site: Transport) -> None:
        self.folder = folder
        self._site = site
        self._base: Blob | None = None
        folder.mkdir(parents=True, exist_ok=True)

    def fetch(self, run: int, blob: Blob) -> None:
        """Have the blob in the folder. A copy that has gone bad is fetched again."""
        path = self.folder / blob.hash
        if path.exists() and blob_of(path).hash == blob.hash:
            path.touch()
        else:
            self._site.download(run, blob, path)

    def hold_base(self, run: int, base: Blob) -> None:
        """Have a run's frozen weights. The newest that were asked for outlast any trimming."""
        if not (base == self._base and (self.folder / base.hash).exists()):
            self.fetch(run, base)
            self._base = base

    def discard(self, blob: Blob) -> None:
        (self.folder / blob.hash).unlink(missing_ok=True)

    def trim(self, limit_bytes: int = MAX_CACHE_BYTES) -> None:
        """Remove what was used longest ago."""
        kept = self._base.hash if self._base else None
        files = [(path.stat(), path) for path in self.folder.iterdir() if path.name != kept]
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            limit_bytes -= status.st_size
            if limit_bytes < 0:
                path.unlink()
