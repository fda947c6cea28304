"""A site's address, as people type or paste it."""

import ipaddress
import re
from typing import Any
from urllib.parse import urlsplit

import httpx

from barnraise.protocol.errors import BarnraiseError

_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?")


def site_url(typed: str) -> str:
    """The scheme and host alone. With no scheme, a loopback address gets http, and others https."""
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
    """httpx's options. Loopback skips the environment's proxy, but not its authorities."""
    return {"trust_env": not is_loopback(url), "verify": httpx.create_ssl_context()}
