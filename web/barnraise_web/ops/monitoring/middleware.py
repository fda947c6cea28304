"""This module counts, times and logs each request."""

import logging
import time

from django.http import HttpRequest, HttpResponseBase

from barnraise_web.infra.content_policy import Handler
from barnraise_web.infra.handler import PROBE_PATHS
from barnraise_web.ops.monitoring.requests import count_request

logger = logging.getLogger("barnraise_web.requests")


def measuring(respond: Handler) -> Handler:
    def measure(request: HttpRequest) -> HttpResponseBase:
        started_at = time.perf_counter()
        response = respond(request)
        seconds = time.perf_counter() - started_at
        route = f"/{request.resolver_match.route}" if request.resolver_match else "unknown"
        # On a quiet site these would be most of the requests, and hide the others' errors.
        if route not in PROBE_PATHS:
            count_request(route, request.method or "", response.status_code, seconds)
            if logger.isEnabledFor(logging.INFO):
                _log(request, route, response.status_code, seconds)
        return response

    return measure


def _log(request: HttpRequest, route: str, status: int, seconds: float) -> None:
    """Log a request by its route's pattern, and never by its path, which may hold a key."""
    fields = {
        "client": request.META.get("REMOTE_ADDR"),
        "method": request.method,
        "route": route,
        "status": status,
        "seconds": round(seconds, 4),
    }
    template = "%(client)s %(method)s %(route)s %(status)d in %(seconds).3f s"
    logger.info(template, fields, extra={"fields": fields})
