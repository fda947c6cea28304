"""This module builds the site's ASGI application. Set Django up before importing it."""

from wsgiref.headers import Headers

from channels.routing import ProtocolTypeRouter
from django.conf import settings
from django.contrib.staticfiles.finders import AppDirectoriesFinder
from servestatic import ServeStaticASGI

from barnraise_web.api.body_limits import BodyGate
from barnraise_web.api.sockets.routing import sockets
from barnraise_web.infra import open_files
from barnraise_web.infra.content_policy import ISOLATING_HEADERS
from barnraise_web.infra.handler import PooledHandler, Refusing
from barnraise_web.ops.monitoring.requests import count_request


def _isolate(headers: Headers, path: str, url: str) -> None:
    """Add the cross-origin isolation headers, which a web worker's script needs as its page
    does.
    """
    for name, value in ISOLATING_HEADERS.items():
        headers[name] = value


def _with_static_files(inner: object) -> ServeStaticASGI:
    """Serve static files straight from the apps' folders, so that there is nothing to collect."""
    outer = ServeStaticASGI(inner, add_headers_function=_isolate)
    for storage in AppDirectoriesFinder().storages.values():
        outer.add_files(storage.path(""), settings.STATIC_URL)
    return outer


open_files.allow_many()
application = ProtocolTypeRouter(
    {
        "http": _with_static_files(Refusing(BodyGate(PooledHandler(count_request)))),
        "websocket": sockets,
    }
)
