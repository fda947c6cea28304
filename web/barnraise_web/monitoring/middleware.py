"""Counting, timing and logging each request."""

import logging
import time
from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase

from barnraise_web.monitoring.requests import count_request

Respond = Callable[[HttpRequest], HttpResponseBase]

_PROBES = {"/healthz", "/readyz", "/metrics"}
"""On a quiet site these would be most of the requests, and hide the others' errors."""

logger = logging.getLogger("barnraise_web.requests")


def measuring(respond: Respond) -> Respond:
    def measure(request: HttpRequest) -> HttpResponseBase:
        started_at = time.perf_counter()
        response = respond(request)
        seconds = time.perf_counter() - started_at
        route = f"/{request.resolver_match.route}" if request.resolver_match else "unknown"
        if route not in _PROBES:
            count_request(route, request.method or "", response.status_code, seconds)
            if logger.isEnabledFor(logging.INFO):
                _log(request, route, response.status_code, seconds)
        return response

    return measure


def _log(request: HttpRequest, route: str, status: int, seconds: float) -> None:
    """The route's pattern, and never the path, which may hold a key."""
    fields = {
        "client": request.META.get("REMOTE_ADDR"),
        "method": request.method,
        "route": route,
        "status": status,
        "seconds": round(seconds, 4),
    }
    template = "%(client)s %(method)s %(route)s %(status)d in %(seconds).3f s"
    logger.info(template, fields, extra={"fields": fields})
