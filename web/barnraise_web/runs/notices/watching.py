"""This module finds events in the database, so that no service has to remember to report one."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, F, Max, OuterRef, Q
from django.db.models.functions import Coalesce
from django.utils import timezone

from barnraise.protocol.members import Notice, NoticeData
from barnraise.protocol.resources import RunState
from barnraise.protocol.wording import short_duration
from barnraise_web.projects.models import Action
from barnraise_web.runs.models import Heal, Run, RunQuerySet, Version
from barnraise_web.runs.notices.models import Bookmark, Event, Subscription, Webhook
from barnraise_web.runs.notices.subscriptions import mail_subscribers
from barnraise_web.runs.notices.webhooks import call_webhooks
from barnraise_web.runs.selectors.overview import Overview, status_of

_OVERLAP = timedelta(minutes=1)
"""The search for ended runs begins this long before the bookmark.

That is because a run's end is timed before it is committed. The bookmark is also written this
often.
"""


@dataclass(frozen=True)
class _Sighting:
    run: Run
    kind: Event.Kind
    version: Version | None
    at: datetime
    text: str


def notice_events() -> None:
    hooked = Webhook.objects.order_by().values_list("project", flat=True)
    if not (heard := set(hooked.union(Subscription.objects.values_list("project")))):
        return
    now, newest = timezone.now(), Version.objects.aggregate(key=Max("pk", default=0))["key"]
    mark = Bookmark.objects.first() or Bookmark(at=now - timedelta(days=365), version_key=0)
    runs = Run.objects.filter(project__in=heard).select_related("project__owner", "head")
    for sighting in (*_turns(heard, mark), *_ends(runs, mark), *_stalls(runs, now)):
        _record(sighting)
    if now - mark.at > _OVERLAP:
        mark.at, mark.version_key = now, newest
        mark.save()


def _turns(projects: set[int], mark: Bookmark) -> Iterator[_Sighting]:
    """Yield the heals and divergences since the bookmark.

    Each of them makes a version that has a cause.
    """
    recent = Version.objects.filter(pk__gt=mark.version_key).exclude(cause="")
    versions = recent.annotate(healed=Exists(Heal.objects.filter(result=OuterRef("pk"))))
    turns = versions.filter(Q(healed=True) | Q(rollbacks__gt=F("parent__rollbacks")))
    for version in turns.select_related("run").order_by("pk"):
        if version.run.project_id in projects:
            kind = Event.Kind.HEALED if version.healed else Event.Kind.DIVERGED
            yield _Sighting(version.run, kind, version, version.created_at, version.cause)


def _ends(runs: RunQuerySet, mark: Bookmark) -> Iterator[_Sighting]:
    recent = runs.roots().filter(ended_at__gte=mark.at - _OVERLAP)
    for run in _unnoticed(recent.filter(state=RunState.FAILED), Event.Kind.FAILED):
        assert run.ended_at
        yield _Sighting(run, Event.Kind.FAILED, run.head, run.ended_at, run.note)
    for run in _unnoticed(recent.filter(state=RunState.FINISHED), Event.Kind.FINISHED):
        assert run.ended_at
        found = Overview([run]).evaluation(run)
        text = "Its model is ready" + (f", at held-out loss {found.loss:.4f}." if found else ".")
        yield _Sighting(run, Event.Kind.FINISHED, run.head, run.ended_at, text)


def _stalls(runs: RunQuerySet, now: datetime) -> Iterator[_Sighting]:
    """Yield the runs that have gone too long without a new version.

    A decision in the run's log, such as resuming it, starts the wait afresh. A stopped run, whose
    stopwatch stands still, is not expected to move.
    """
    patience = timedelta(seconds=settings.STALL_SECONDS)
    quiet = runs.with_rounds().filter(state=RunState.RUNNING, head__created_at__lte=now - patience)
    for run in _unnoticed(quiet.filter(timing=True), Event.Kind.STALLED):
        decided = Action.objects.filter(run_number=run.pk).first()
        since = max(row.created_at for row in (run.newest, decided) if row)
        if since + patience <= now:
            waited = short_duration((now - since).total_seconds())
            text = f"It has had no new version for {waited}. {status_of(run)}"
            yield _Sighting(run, Event.Kind.STALLED, run.head, since + patience, text)


def _unnoticed(runs: RunQuerySet, kind: Event.Kind) -> RunQuerySet:
    noticed = Event.objects.filter(run=OuterRef("pk"), kind=kind, version=OuterRef("at_version"))
    return runs.alias(at_version=Coalesce("head__number", 0)).filter(~Exists(noticed))


def _record(sighting: _Sighting) -> None:
    """The event and all its mail and deliveries are written together, or not at all."""
    run, number = sighting.run, sighting.version.number if sighting.version else None
    key = {"run": run, "kind": sighting.kind, "version": number or 0}
    if Event.objects.filter(**key).exists():  # Without taking the database's lock.
        return
    data = NoticeData(
        project=run.project.path,
        run=run.pk,
        name=run.name,
        version=number,
        text=sighting.text,
        url=settings.PUBLIC_URL + run.get_absolute_url(),
    )
    notice = Notice(type=sighting.kind.value, timestamp=sighting.at, data=data)
    with transaction.atomic():
        if Event.objects.get_or_create(defaults=None, **key)[1]:
            call_webhooks(run.project, notice)
            mail_subscribers(run.project, notice)
