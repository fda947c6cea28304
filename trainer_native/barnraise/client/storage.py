"""This module transfers blobs to and from a site's storage server, by addresses the site signed.

The transfers have a connection of their own, which knows no token. Whatever fails here goes through
the site instead.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import httpx

from barnraise.client.addresses import is_loopback, reaching

_SHUNNED_SECONDS = 600
_TIMEOUT = httpx.Timeout(60, connect=5)

logger = logging.getLogger(__name__)


class Storage:
    def __init__(self, site_url: str) -> None:
        self._site_url = site_url
        self._http: httpx.Client | None = None
        self._failed_at = -math.inf

    @property
    def is_worth_trying(self) -> bool:
        return time.monotonic() - self._failed_at > _SHUNNED_SECONDS

    def get(
        self, url: str, name: str, headers: dict[str, str], keep: Callable[[httpx.Response], None]
    ) -> bool:
        """Download a blob through `keep`, and return whether it worked. `name` is its hash."""
        if self._may_contact(url, name):
            with (
                suppress(httpx.HTTPError),
                self._client().stream("GET", url, headers=headers) as response,
            ):
                if response.is_success:
                    keep(response)
                    return True
        self.shun()
        return False

    def put(self, url: str, name: str, content: Iterable[bytes], size: int) -> bool:
        """Upload a piece, and return whether storage has it now.

        Storage may have it already, from an earlier try whose answer was lost.
        """
        headers = {"Content-Length": str(size), "If-None-Match": "*"}
        if self._may_contact(url, name):
            with (
                suppress(httpx.HTTPError),
                self._client().stream("PUT", url, content=content, headers=headers) as response,
            ):
                if response.is_success or response.status_code == httpx.codes.PRECONDITION_FAILED:
                    return True
        self.shun()
        return False

    def shun(self) -> None:
        logger.info("Storage cannot be used from here, so transfers go through the site for now")
        self._failed_at = time.monotonic()

    def close(self) -> None:
        if self._http:
            self._http.close()

    def _may_contact(self, url: str, name: str) -> bool:
        """Return whether an address that the site gave is safe to contact.

        A site on the internet must not aim its volunteers at their own networks. Nothing there has
        a certificate that we trust, and a path with the blob's hash means nothing there.
        """
        try:
            target = httpx.URL(url)
        except httpx.InvalidURL:
            return False
        return (
            target.scheme in ("https", httpx.URL(self._site_url).scheme)
            and name in target.path
            and (is_loopback(self._site_url) or not is_loopback(url))
        )

    def _client(self) -> httpx.Client:
        self._http = self._http or httpx.Client(
            headers={"Accept-Encoding": "identity"},
            timeout=_TIMEOUT,
            **reaching(self._site_url),
        )
        return self._http
