"""This module runs Django's handler on lasting threads, and limits a request's wait for one."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.exceptions import RequestAborted
from django.core.handlers.asgi import ASGIHandler, ASGIRequest, get_script_prefix
from django.core.signals import request_started
from django.db import close_old_connections
from django.http import HttpResponse, HttpResponseBase
from django.urls import set_script_prefix

from barnraise_web.infra import outages
from barnraise_web.infra.admission import Admission, NoRoomError, Urgency
from barnraise_web.infra.overload import overloaded

PROBE_PATHS = ("/healthz", "/readyz", "/metrics")
"""Requests for these paths skip the queue, since they are the ones that report on it."""

_FINISHED_WORK = re.compile(r"/api/v1/(leases/|errands/|chains/|device/staged/)")
_NEW_WORK = re.compile(r"/api/v1/(work|device/check-in)/")
_PROBE_THREADS = 2
_UPLOADS_PATIENCE = 5
"""An upload may wait this many times as long as usual, as refusing it wastes its transfer."""
_DATABASE_REST_SECONDS = 2.0


class Promised(HttpResponse):
    """This response's JSON is still to come.

    The handler awaits it once the view's thread and its place in the queue are free, and cancels it
    if the client goes.
    """

    def __init__(self, fulfil: Callable[[], Awaitable[tuple[int, object]]]) -> None:
        super().__init__(content_type="application/json")
        self._fulfil = fulfil

    async def keep(self) -> None:
        self.status_code, body = await self._fulfil()
        self.content = json.dumps(body)
        self["Content-Length"] = len(self.content)


class PooledHandler(ASGIHandler):
    """This handler runs all of a request's synchronous code in one visit to a lasting thread.

    Django's own handler starts a thread for each request, with no bound, and gives each a new cache
    with a new connection to Redis. That costs about as much as the whole of a check-in.
    """

    def __init__(self, count: Callable[[str, str, int, float], None]) -> None:
        """`count` gets the route, method, status and seconds of each request turned away."""
        self._count = count
        self.load_middleware(is_async=False)
        patience = dict.fromkeys(Urgency, float(settings.QUEUE_SECONDS))
        patience[Urgency.FINISHED_WORK] *= _UPLOADS_PATIENCE
        self._admission = Admission(settings.REQUEST_THREADS, patience)
        self._threads = ThreadPoolExecutor(settings.REQUEST_THREADS, "request")
        self._probe_threads = ThreadPoolExecutor(_PROBE_THREADS, "probe")

    async def handle(self, scope: Any, receive: Any, send: Any) -> None:
        with suppress(RequestAborted), await self.read_body(receive) as body:
            request, refusal = self.create_request(scope, body)
            response = await self._in_its_turn(request) if request else refusal
            assert response is not None
            if isinstance(response, Promised) or response.streaming:
                await self._send_while_wanted(response, receive, send)
            else:
                await self.send_response(response, send)

    async def _in_its_turn(self, request: ASGIRequest) -> HttpResponseBase:
        on_a_thread = asyncio.get_running_loop().run_in_executor
        if request.path in PROBE_PATHS:
            return await on_a_thread(self._probe_threads, self._respond, request)
        came_at = time.monotonic()
        try:
            async with self._admission.place(_urgency_of(request.path)):
                if outages.database_failed_at() < time.monotonic() - _DATABASE_REST_SECONDS:
                    return await on_a_thread(self._threads, self._respond, request)
            refusal = overloaded(request.path, outages.DATABASE_AWAY)
        except NoRoomError:
            refusal = overloaded(request.path, "too many requests are waiting")
        seconds = time.monotonic() - came_at
        self._count("turned away", request.method or "", refusal.status_code, seconds)
        return refusal

    def _respond(self, request: ASGIRequest) -> HttpResponseBase:
        set_script_prefix(get_script_prefix(request.scope))
        request_started.send(type(self), scope=request.scope)
        try:
            response = self.get_response(request)
            if not response.streaming:
                response.close()
            return response
        finally:
            close_old_connections()  # One from a pool goes back to it.

    async def _send_while_wanted(self, response: HttpResponseBase, receive: Any, send: Any) -> None:
        """Send a response that takes its time, and stop as soon as the client has gone."""

        async def send_all() -> None:
            if isinstance(response, Promised):
                await response.keep()
            await self.send_response(response, send)

        tasks = [asyncio.create_task(send_all()), asyncio.create_task(receive())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            if response.streaming:  # This runs on the thread on which the stream made its queries.
                await sync_to_async(response.close)()
        if not tasks[0].cancelled():
            tasks[0].result()


class Refusing:
    """This ASGI middleware handles the outages that Django's handler cannot answer for.

    Those are met in front of the handler, or after it has begun to answer.
    """

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        answered = False

        async def noting(event: Any) -> None:
            nonlocal answered
            answered = True
            await send(event)

        try:
            await self.inner(scope, receive, noting)
        except Exception as error:
            if not (cause := outages.outage_behind(error)):
                raise
            response = overloaded(scope["path"], cause, error)
            if not answered:  # Otherwise the server cuts the connection, and the client resumes.
                await send_whole(response, send)


def _urgency_of(path: str) -> Urgency:
    if _FINISHED_WORK.match(path):
        return Urgency.FINISHED_WORK
    return Urgency.NEW_WORK if _NEW_WORK.match(path) else Urgency.USUAL


async def send_whole(response: HttpResponse, send: Any) -> None:
    """Send a whole response straight to the server, without any of Django's middleware."""
    response["X-Content-Type-Options"] = "nosniff"
    headers = [(name.lower().encode(), value.encode()) for name, value in response.items()]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.content})
