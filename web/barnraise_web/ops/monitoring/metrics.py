"""This module gathers the metrics for a Prometheus scrape.

The site's figures are read from the shared services, so every web process reports the same.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from django.conf import settings
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from barnraise_web.config.celery import QUEUES
from barnraise_web.ops.monitoring import pulses, selectors
from barnraise_web.ops.monitoring.readiness import READINESS
from barnraise_web.ops.monitoring.requests import request_metrics
from barnraise_web.ops.retention import visitors
from barnraise_web.ops.retention.traffic import sent_this_month
from barnraise_web.projects import quotas


class SiteCollector(Collector):
    """This collector gathers the site's metrics.

    It leaves out those that a failed service holds, so that the scrape can still say which service
    has failed.
    """

    def collect(self) -> Iterator[Metric]:
        checks = READINESS.results()
        yield _gauges("check_up", "Whether a check of /readyz passes.", "check", checks)
        yield _gauge("disk_free_bytes", "Under the data folder.", selectors.disk().free)
        yield _gauge("disk_bytes", "The size of that disk.", selectors.disk().total)
        if checks.get("redis", True):
            yield from request_metrics()
            yield from _pulses()
        if checks.get("migrations"):
            yield from _jobs()
            yield from _runs()
            yield from _storage()
            yield from _traffic()


def _pulses() -> Iterator[Metric]:
    alive = pulses.alive()
    yield _gauge("beat_up", "Whether beat is alive.", pulses.BEAT in alive)
    served = {queue: queue in alive for queue in QUEUES}
    yield _gauges("queue_up", "Whether a worker takes the queue's messages.", "queue", served)


def _jobs() -> Iterator[Metric]:
    queues = selectors.queues()
    for name, about, field in (
        ("jobs_owed", "Waiting, or under way.", "owed"),
        ("jobs_failing", "Owed, and have failed at least once.", "failing"),
        ("job_wait_seconds", "The longest that one has been due, and not taken.", "waited_seconds"),
    ):
        yield _gauges(name, about, "queue", {queue.name: getattr(queue, field) for queue in queues})


def _runs() -> Iterator[Metric]:
    yield _gauge("devices_present", "Devices that send heartbeats.", selectors.devices_present())
    yield _gauges("runs", "Runs in each state.", "state", selectors.runs_by_state())
    yield _gauge("runs_capped", "Runs that a cap holds.", selectors.capped_runs().count())
    causes = Counter(stuck.cause for stuck in selectors.stuck_runs())
    counts = {cause.value: causes[cause] for cause in selectors.Cause}
    yield _gauges("runs_stuck", "Runs that have long had no new version.", "cause", counts)


def _storage() -> Iterator[Metric]:
    yield _gauge("storage_bytes", "All blobs, when last counted.", quotas.site_bytes())
    if settings.SITE_STORAGE_BYTES:
        yield _gauge("storage_cap_bytes", "The site's cap.", settings.SITE_STORAGE_BYTES)


def _traffic() -> Iterator[Metric]:
    sent = {"accounts": sum(sent_this_month().values()), "visitors": visitors.sent_to_visitors()}
    yield _gauges("traffic_bytes", "Blobs sent this month.", "to", sent)
    if cap := settings.SITE_TRAFFIC_BYTES:
        caps = {"accounts": cap, "visitors": visitors.share_of(cap)}
        yield _gauges("traffic_cap_bytes", "The site's cap, and the visitors' share.", "to", caps)


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"barnraise_{name}", about, value)


def _gauges(name: str, about: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"barnraise_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
