"""A blob is named by the SHA-256 of its bytes."""

import hashlib
from pathlib import Path

from barnraise.protocol.messages import Blob


def blob_of(source: Path | bytes) -> Blob:
    if isinstance(source, bytes):
        return Blob(hash=hashlib.sha256(source).hexdigest(), size=len(source))
    with source.open("rb") as file:
        return Blob(hash=hashlib.file_digest(file, "sha256").hexdigest(), size=file.tell())
