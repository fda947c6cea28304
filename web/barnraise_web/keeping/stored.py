"""How much the site stores, as far as it knows without a listing."""

from django.db.models import Sum

from barnraise_web.datasets.models import DataFile
from barnraise_web.keeping.models import Stock


def site_bytes() -> int:
    return (
        int(Stock.objects.aggregate(total=Sum("stored_bytes", default=0))["total"]) + file_bytes()
    )


def file_bytes() -> int:
    """Projects' files count by their rows, and so at once. No stock includes them."""
    blobs = DataFile.objects.order_by().values("project", "hash", "size").distinct()
    return int(blobs.aggregate(total=Sum("size", default=0))["total"])
