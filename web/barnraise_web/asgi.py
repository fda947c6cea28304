"""The site as an ASGI application. Django must be set up before this is imported."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from wsgiref.headers import Headers

from asgiref.sync import sync_to_async
from channels.routing import ProtocolTypeRouter
from django.conf import settings
from django.contrib.staticfiles.finders import AppDirectoriesFinder
from django.core.handlers.asgi import ASGIHandler
from django.db import close_old_connections
from django.http import HttpRequest, HttpResponseBase
from servestatic import ServeStaticASGI

from barnraise_web.gate import BodyGate
from barnraise_web.infra.isolation import ISOLATING_HEADERS
from barnraise_web.live.routing import sockets

_REQUEST_THREADS = 32


class PooledHandler(ASGIHandler):
    """Runs each request's middleware and view in one visit to a lasting thread.

    Django's own handler visits a thread twice for each middleware, and opens a database connection
    for each request. All our views are synchronous, and that took longer than most of them do.
    """

    def __init__(self) -> None:
        self.load_middleware(is_async=False)
        self._threads = ThreadPoolExecutor(_REQUEST_THREADS, "request")

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        respond = sync_to_async(self._respond, thread_sensitive=False, executor=self._threads)
        responding = asyncio.ensure_future(respond(request))
        try:
            return await asyncio.shield(responding)
        except asyncio.CancelledError:
            # The client has gone. Django closes the body next, and the view may be reading it.
            await asyncio.wait([responding])
            raise

    def _respond(self, request: HttpRequest) -> HttpResponseBase:
        try:
            return self.get_response(request)
        finally:
            close_old_connections()  # One from a pool goes back to it.


def _isolate(headers: Headers, path: str, url: str) -> None:
    """A worker's script needs them as its page does."""
    for name, value in ISOLATING_HEADERS.items():
        headers[name] = value


def _with_static_files(inner: object) -> ServeStaticASGI:
    """Straight from the apps' folders, so that there is nothing to collect."""
    outer = ServeStaticASGI(inner, add_headers_function=_isolate)
    for storage in AppDirectoriesFinder().storages.values():
        outer.add_files(storage.path(""), settings.STATIC_URL)
    return outer


application = ProtocolTypeRouter(
    {"http": _with_static_files(BodyGate(PooledHandler())), "websocket": sockets}
)
