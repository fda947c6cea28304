"""This module holds runs to the caps on storage and traffic, and says why in their notes."""

from dataclasses import dataclass

from django.conf import settings
from django.db.models import Max, Q, Sum

from barnraise.protocol.resources import RunState
from barnraise.protocol.wording import short_bytes
from barnraise_web.ops.retention import retention
from barnraise_web.ops.retention.limits import Limits, limits_of
from barnraise_web.ops.retention.models import Stock
from barnraise_web.ops.retention.traffic import sent_this_month
from barnraise_web.projects.oversight import log
from barnraise_web.projects.quotas import file_bytes
from barnraise_web.runs.models import Run
from barnraise_web.runs.services import lifecycle
from barnraise_web.runs.services.locking import announce, locked

NEAR = 0.8
_STATE_COPIES = 2
"""A merge state is taken to be this many times the size of the weights.

Its row has no size, and it holds roughly the momentum and the carried error.
"""


@dataclass(frozen=True)
class Gauge:
    subject: str
    is_storage: bool
    used_bytes: int
    cap_bytes: int

    @property
    def share(self) -> float:
        return self.used_bytes / self.cap_bytes if self.cap_bytes else 0

    @property
    def note(self) -> str:
        """Return the note for a run that is near this cap or over it, or else an empty string.

        The note has no figure that keeps changing, so it is written only when the situation
        changes.
        """
        if self.share < NEAR:
            return ""
        cap = f"its cap of {short_bytes(self.cap_bytes)}"
        if self.is_storage and self.share < 1:
            return f"{self.subject} is near {cap} of storage, so the run is keeping less history."
        if self.share < 1:
            return f"{self.subject} is near {cap} of traffic a month. The run will pause there."
        what, until = (
            ("storage", "there is room") if self.is_storage else ("traffic a month", "next month")
        )
        return (
            f"{self.subject} has reached {cap} of {what}. The run waits until {until}, "
            "or until the operator raises the cap."
        )


def mind_caps() -> None:
    runs = list(
        Run.objects.filter(ended_at=None).exclude(head=None).select_related("head", "allowance")
    )
    limits = {run.pk: limits_of(run) for run in runs}
    site_caps = settings.SITE_STORAGE_BYTES, settings.SITE_TRAFFIC_BYTES
    own_caps = [cap for own in limits.values() for cap in (own.storage_bytes, own.traffic_bytes)]
    if not any([*site_caps, *own_caps, *(run.cap_note for run in runs)]):
        return
    for run in runs:
        _count_new_blobs(run)
    stored, sent = dict(Stock.objects.values_list("store", "stored_bytes")), sent_this_month()
    stored["files"] = file_bytes()
    for run in runs:
        worst = max(_gauges(run, limits[run.pk], stored, sent), key=lambda gauge: gauge.share)
        is_capped = worst.share >= 1
        must_pause = is_capped and run.state == RunState.RUNNING
        if must_pause or (worst.note, is_capped) != (run.cap_note, run.capped):
            _obey(run.pk, worst.note, is_capped)


def relieve_storage() -> None:
    """Halve the history of each run that is near a cap on storage, its own or the site's.

    History cannot come back, so none is dropped for a cap that would be reached even with no
    history.
    """
    stocks = Stock.objects.in_bulk()
    lasting = {name: stock.stored_bytes - stock.stray_bytes for name, stock in stocks.items()}
    runs = list(Run.objects.exclude(head=None).select_related("head", "allowance"))
    site_bytes = sum(lasting.values()) + file_bytes()
    helps_site = _would_help(runs, site_bytes, settings.SITE_STORAGE_BYTES)
    for run in runs:
        # Until the store has been listed again, nobody knows what the last cut has freed.
        is_counted = (stock := stocks.get(run.store.name)) and stock.kept_from == run.kept_from
        own_cap = limits_of(run).storage_bytes
        if is_counted and (helps_site or _would_help([run], lasting[run.store.name], own_cap)):
            retention.halve_history(run)


def _would_help(runs: list[Run], used_bytes: int, cap_bytes: int) -> bool:
    if not cap_bytes or used_bytes < NEAR * cap_bytes:
        return False
    return used_bytes - sum(map(_history_bytes, runs)) < cap_bytes


def _history_bytes(run: Run) -> int:
    """Estimate the most bytes of the run's history that retention could still drop."""
    rounds = (run.kept_from, retention.furthest(run) - 1)
    updates = run.updates.filter(lease__round__number__range=rounds)
    sizes = run.versions.filter(number__range=rounds).aggregate(
        patches=Sum("patch_size", default=0),
        states=Sum("weights_size", default=0, filter=~Q(merge_state_hash="")),
    )
    size = updates.aggregate(size=Sum("size", default=0))["size"]
    return int(size + sizes["patches"] + _STATE_COPIES * sizes["states"])


def _gauges(run: Run, limits: Limits, stored: dict[str, int], sent: dict[str, int]) -> list[Gauge]:
    return [
        Gauge("This run", True, stored.get(run.store.name, 0), limits.storage_bytes),
        Gauge("This run", False, sent.get(run.store.name, 0), limits.traffic_bytes),
        Gauge("The site", True, sum(stored.values()), settings.SITE_STORAGE_BYTES),
        Gauge("The site", False, sum(sent.values()), settings.SITE_TRAFFIC_BYTES),
    ]


def _count_new_blobs(run: Run) -> None:
    """Add the run's new updates and versions to its stock, by the sizes in their rows.

    That costs far less than listing the store, and the next listing corrects the count.
    """
    if not (stock := Stock.objects.filter(store=run.store.name).first()):
        return
    updates = run.updates.filter(pk__gt=stock.counted_update).aggregate(
        size=Sum("size", default=0), last=Max("pk", default=stock.counted_update)
    )
    size = updates["size"]
    for version in run.versions.filter(
        number__range=(stock.counted_version + 1, run.newest.number)
    ):
        copies = version.checkpoint * (1 + _STATE_COPIES * bool(version.merge_state_hash))
        size += version.patch_size + copies * version.weights_size
    if size:
        unchanged = Stock.objects.filter(
            store=stock.store, listed_at=stock.listed_at, stored_bytes=stock.stored_bytes
        )
        unchanged.update(
            stored_bytes=stock.stored_bytes + size,
            counted_update=updates["last"],
            counted_version=max(stock.counted_version, run.newest.number),
        )


def _obey(run_id: int, note: str, is_capped: bool) -> None:
    """Record the run's note, and pause or resume the run as its caps require.

    A run resumes by itself only if a cap paused it.
    """
    with locked(run_id) as run:
        is_waiting = run.state == RunState.PAUSED and run.capped and run.note == run.cap_note
        if note != run.cap_note:
            log(None, note or "The run is clear of its caps.", run.project, run.pk)
        run.cap_note, run.capped = note, is_capped
        if is_waiting:
            run.note = note
        run.save(update_fields=["cap_note", "capped", "note"])
        if is_capped and run.state == RunState.RUNNING:
            lifecycle.pause(run, note)
        elif is_waiting and not is_capped:
            lifecycle.set_going(run)
        else:
            announce(run)
