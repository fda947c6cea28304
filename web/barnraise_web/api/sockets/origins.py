"""This module keeps other sites' pages from our sockets, which browsers let any page open."""

from typing import Any

from channels.security.websocket import WebsocketDenier
from django.conf import settings
from django.http.request import split_domain_port, validate_host


def header(scope: Any, name: bytes) -> str:
    value: bytes = dict(scope["headers"]).get(name, b"")
    return value.decode("latin-1")


class SameOrigin:
    """This middleware admits the site's own pages, and programs, which name no origin."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        admitted = _is_ours(header(scope, b"origin"), header(scope, b"host"))
        await (self.inner if admitted else WebsocketDenier.as_asgi())(scope, receive, send)


def _is_ours(origin: str, host: str) -> bool:
    if not origin or origin == settings.PUBLIC_URL:
        return True
    # Channels' own validator ignores the port, and so would admit any other local server's page.
    known_host = validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
    return known_host and origin in (f"http://{host}", f"https://{host}")
