"""This module keeps the signed links that come with an assignment, until they are used.

The site counts each link that it gives as traffic. So a device says what it has already, and stops
asking for links for a while once it has wasted one.
"""

import math
import time
from collections.abc import Mapping
from pathlib import Path

from barnraise.protocol.limits import CACHED_DIGITS, SIGNED_SECONDS
from barnraise.protocol.messages import Blob

_FRESH_SECONDS = 0.9 * SIGNED_SECONDS
_REST_SECONDS = 3_600
_BLOBS = "[0-9a-f]" * CACHED_DIGITS + "*"
"""This pattern also matches the blobs that have come in part."""


class Links:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._urls: dict[str, str] = {}
        self._given_at = self._wasted_at = -math.inf

    def cached(self) -> list[str] | None:
        """Return `cached` for a request for work, or None if the device should ask for no links.

        Links go unused when the disk is short, or when another device shares the folder.
        """
        if self._urls:
            self._urls, self._wasted_at = {}, time.monotonic()
        if time.monotonic() - self._wasted_at < _REST_SECONDS:
            return None
        return sorted({path.name[:CACHED_DIGITS] for path in self._folder.glob(_BLOBS)})

    def keep(self, urls: Mapping[str, str]) -> None:
        self._urls, self._given_at = dict(urls), time.monotonic()

    def take(self, blob: Blob) -> str | None:
        """Return the blob's link, once, unless it has none or that may have expired."""
        is_fresh = time.monotonic() - self._given_at < _FRESH_SECONDS
        return self._urls.pop(blob.hash, None) if is_fresh else None
