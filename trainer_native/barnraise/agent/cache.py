"""Downloaded blobs, under their hashes."""

from pathlib import Path

from barnraise.client.transport import Transport, hash_file
from barnraise.protocol.messages import Blob

MAX_CACHE_BYTES = 2_000_000_000


class Cache:
    def __init__(self, folder: Path, site: Transport) -> None:
        self.folder = folder
        self._site = site
        folder.mkdir(parents=True, exist_ok=True)

    def fetch(self, run: int, blob: Blob) -> None:
        """Have the blob in the folder. A copy that has gone bad is fetched again."""
        path = self.folder / blob.hash
        if path.exists() and hash_file(path) == blob.hash:
            path.touch()
        else:
            self._site.download(run, blob, path)

    def discard(self, blob: Blob) -> None:
        (self.folder / blob.hash).unlink(missing_ok=True)

    def trim(self, limit_bytes: int = MAX_CACHE_BYTES) -> None:
        """Remove what was used longest ago."""
        files = [(path.stat(), path) for path in self.folder.iterdir()]
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            limit_bytes -= status.st_size
            if limit_bytes < 0:
                path.unlink()
