"""This module receives a file in pieces, whether it is a project's upload or a device's result."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from barnraise.protocol.errors import RefusedError
from barnraise_web.infra.blobs import StorageAwayError
from barnraise_web.infra.storage import storage

KEPT_FOR = timedelta(days=7)


@dataclass
class Draft:
    """A draft is a file that is still arriving.

    Pieces are only ever appended, so storage is the record, and a crash cannot skew the count.
    """

    key: str

    @cached_property
    def size(self) -> int:
        return storage().draft_size(self.key)

    def new_part(self, offset: int, piece: bytes) -> bytes:
        """Return the part of a piece that the draft lacks, or nothing if it would leave a gap."""
        return piece[self.size - offset :] if offset <= self.size else b""

    def append(self, fresh: bytes) -> None:
        storage().write_draft(self.key, self.size, io.BytesIO(fresh))
        del self.size  # The new bytes may have closed a gap, so it is read again.

    @contextmanager
    def taking(self) -> Iterator[Path]:
        """Yield the draft as one file, and then delete it, unless the site itself has failed."""
        try:
            with storage().draft_file(self.key) as path:
                yield path
        except RefusedError:
            self._try_to_delete()
            raise
        self._try_to_delete()

    def delete(self) -> None:
        storage().delete_draft(self.key)

    def _try_to_delete(self) -> None:
        with suppress(StorageAwayError):  # Its expiry does it otherwise.
            self.delete()
