"""This module reports how much is stored, from the same counts that the caps use."""

import shutil
from dataclasses import dataclass

from django.conf import settings

from barnraise_web.ops.retention.models import Stock
from barnraise_web.projects import quotas
from barnraise_web.runs.models import Run

_RUN_STORE = "run-"
_LARGEST = 10


@dataclass(frozen=True)
class Disk:
    total: int
    free: int


def disk() -> Disk:
    """Return the total and free bytes of the disk under this process's data folder."""
    usage = shutil.disk_usage(settings.DATA_DIR)
    return Disk(usage.total, usage.free)


def stored_bytes() -> int | None:
    """Return how many bytes the site stores, or None until a store has been listed."""
    return quotas.site_bytes() if Stock.objects.exists() else None


def largest_runs() -> list[tuple[Run, int]]:
    stocks = Stock.objects.filter(store__startswith=_RUN_STORE).order_by("-stored_bytes")
    sizes = {
        int(stock.store.removeprefix(_RUN_STORE)): stock.stored_bytes for stock in stocks[:_LARGEST]
    }
    runs = Run.objects.select_related("project__owner").in_bulk(sizes)
    return [(runs[key], size) for key, size in sizes.items() if key in runs]
