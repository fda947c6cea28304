"""This module counts, times and logs requests, and turns the tallies into Prometheus metrics."""

import logging
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from django.http import HttpRequest, HttpResponseBase
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from barnraise_web.infra.content_policy import Handler
from barnraise_web.infra.handler import PROBE_PATHS
from barnraise_web.ops.monitoring.tallies import site_tallies

_BOUNDS = ("0.01", "0.025", "0.05", "0.1", "0.25", "0.5", "1.0", "2.5", "10.0", "+Inf")
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

logger = logging.getLogger("barnraise_web.requests")


def count_request(route: str, method: str, status: int, seconds: float) -> None:
    """Tally one request. Every label has only a few possible values, whatever a stranger sends."""
    method = method if method in _METHODS else "other"
    bound = _BOUNDS[bisect_left(_BOUNDS, seconds, key=float)]
    counts = {f"count\t{route}\t{method}\t{status}": 1.0, f"took\t{route}\t{bound}": 1.0}
    site_tallies().add(counts | {f"took\t{route}\tsum": seconds})


def request_metrics() -> Iterator[Metric]:
    counts = CounterMetricFamily(
        "barnraise_requests", "Requests answered.", labels=["route", "method", "status"]
    )
    took = defaultdict[str, dict[str, float]](dict)
    for name, total in sorted(site_tallies().totals().items()):
        match name.split("\t"):
            case ["count", *labels]:
                counts.add_metric(labels, total)
            case ["took", route, part]:
                took[route][part] = total
    latency = HistogramMetricFamily(
        "barnraise_request_seconds", "Time taken to answer.", labels=["route"]
    )
    for route, parts in took.items():
        within = accumulate(parts.get(bound, 0) for bound in _BOUNDS)
        latency.add_metric([route], list(zip(_BOUNDS, within, strict=True)), parts["sum"])
    yield from (counts, latency)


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
