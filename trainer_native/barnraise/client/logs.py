"""This module gets a run's log from its site."""

from barnraise.client.transport import Transport
from barnraise.protocol.log import SignedEntry
from barnraise.protocol.resources import Page

_PAGE = 1_000
_MAX_VERSIONS = 1_000_000


def fetch_log(
    site: Transport, run: int, first: int = 0, last: int = _MAX_VERSIONS
) -> list[SignedEntry]:
    """Return the log's entries from `first` to `last`, unchecked, as far as the site has them."""
    chain: list[SignedEntry] = []
    while (left := min(last + 1 - first, _MAX_VERSIONS) - len(chain)) > 0:
        window = {"offset": first + len(chain), "limit": min(left, _PAGE)}
        page = site.get(f"runs/{run:d}/log/", Page[SignedEntry], **window)
        chain += page.items[:left]
        if page.next is None or not page.items:
            break
    return chain


def fetch_restoration(site: Transport) -> SignedEntry:
    return site.get("restoration/", SignedEntry)
