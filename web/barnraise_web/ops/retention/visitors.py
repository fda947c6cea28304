"""This module limits downloads by visitors, who have no account.

Visitors have a share of traffic of their own, so their downloads pause no run.
"""

from django.conf import settings
from django.db.models import F, Sum

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.ops.retention.limits import limits_of
from barnraise_web.ops.retention.models import Traffic
from barnraise_web.ops.retention.traffic import this_month
from barnraise_web.runs.models import Run


def admit(store: str, size: int) -> None:
    """Count a visitor's download, or refuse it.

    The count is written at once, or else a burst could pass the visitors' share.
    """
    store = store.partition("/")[0]
    row, _ = Traffic.objects.get_or_create(month=this_month(), store=store)
    kind, _, key = store.partition("-")
    runs = Run.objects.select_related("allowance").only("allowance")
    if kind == "run" and (run := runs.filter(pk=key).first()):
        _require_share("This run", row.visitor_bytes + size, limits_of(run).traffic_bytes)
    if settings.SITE_TRAFFIC_BYTES:
        _require_share("The site", sent_to_visitors() + size, settings.SITE_TRAFFIC_BYTES)
    Traffic.objects.filter(pk=row.pk).update(visitor_bytes=F("visitor_bytes") + size)


def sent_to_visitors() -> int:
    """Return the bytes sent to visitors this month."""
    rows = Traffic.objects.filter(month=this_month())
    return int(rows.aggregate(total=Sum("visitor_bytes", default=0))["total"])


def share_of(cap_bytes: int) -> int:
    return round(float(settings.VISITOR_TRAFFIC_SHARE) * cap_bytes)


def _require_share(subject: str, wanted_bytes: int, cap_bytes: int) -> None:
    if cap_bytes and wanted_bytes > share_of(cap_bytes):
        raise RefusedError(
            Code.RATE_LIMITED,
            f"{subject} has too little left of this month's traffic for visitors. "
            "Sign in, or come back next month.",
        )
