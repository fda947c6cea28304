"""This module reads a site's address, as people type or paste it."""

import ipaddress
import re
from typing import Any
from urllib.parse import urlsplit

import httpx

from barnraise.protocol.errors import BarnraiseError

_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?")


def site_url(typed: str) -> str:
    """Return only the scheme and host of a typed address.

    If it has no scheme, a loopback address gets http, and any other gets https.
    """
    typed = typed.strip()
    scheme, _, rest = typed.partition("://") if "://" in typed else ("", "", typed)
    host = re.split("[/?#]", rest)[0]
    try:
        if scheme.lower() in ("http", "https", "") and _HOST.fullmatch(host):
            urlsplit(f"//{host}").port  # noqa: B018 (raises for a port out of range)
            return f"{scheme.lower() or ('http' if is_loopback(f'//{host}') else 'https')}://{host}"
    except ValueError:
        pass
    raise BarnraiseError(
        f"{typed!r} is not a site's address. Give one such as https://train.example.org."
    )


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def reaching(url: str) -> dict[str, Any]:
    """Return httpx's options for reaching `url`.

    A loopback address skips the environment's proxy, but still uses its certificate authorities.
    """
    return {"trust_env": not is_loopback(url), "verify": httpx.create_ssl_context()}
