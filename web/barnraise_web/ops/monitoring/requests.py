"""This module tallies requests and their latency, and turns the tallies into Prometheus metrics."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from barnraise_web.ops.monitoring.tallies import site_tallies

_BOUNDS = ("0.01", "0.025", "0.05", "0.1", "0.25", "0.5", "1.0", "2.5", "10.0", "+Inf")
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}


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
