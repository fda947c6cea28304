"""A blob is named by the SHA-256 of its bytes."""

import hashlib
from pathlib import Path

from barnraise.protocol.messages import Blob


def blob_of(path: Path) -> Blob:
    with path.open("rb") as file:
        return Blob(hash=hashlib.file_digest(file, "sha256").hexdigest(), size=file.tell())
