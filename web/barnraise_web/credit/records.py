"""This module gives a person's entries and payments as plain rows for pages, CSV and exports."""

from collections.abc import AsyncIterator, Callable, Iterator
from itertools import chain
from typing import Any

from asgiref.sync import sync_to_async
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from barnraise_web.accounts.models import User
from barnraise_web.accounts.teams.models import Enrolment, Teammate
from barnraise_web.credit.models import LedgerEntry, Spending
from barnraise_web.infra.csv_lines import csv_lines
from barnraise_web.projects.selectors import visible_projects
from barnraise_web.runs.selectors.access import visible_runs

ROWS_AT_ONCE = 500
LEDGER_COLUMNS = (
    *("id", "time", "reason", "millicredits", "held", "award", "kind", "earned", "project", "run"),
    *("lease", "steps", "tokens", "operations_per_token", "device", "team", "audited"),
)

Record = dict[str, Any]
Reader = Callable[[User, int | None, int], list[Record]]


def entries_of(account: User, before: int | None, limit: int) -> list[Record]:
    """Return up to `limit` of the account's ledger entries, newest first, with ids below `before`.

    A row has None in place of a project or a run that the account can no longer see.
    """
    entries = LedgerEntry.objects.filter(balance__in=account.balances.values("pk"))
    newest = (entries.filter(pk__lt=before) if before else entries).order_by("-pk").values("pk")
    related = LedgerEntry.objects.select_related("balance", "award__device", "award__team")
    rows = list(related.filter(pk__in=newest[:limit]).order_by("-pk"))
    paths = _seen_paths(account, {row.balance.project_id for row in rows})
    runs = _seen_runs(account, {row.award.run_id for row in rows})
    return [
        {
            "id": row.pk,
            "time": row.created_at.isoformat(timespec="seconds"),
            "reason": row.reason,
            "millicredits": row.millicredits,
            "held": row.held,
            "award": (award := row.award).pk,
            "kind": award.kind,
            "earned": award.created_at.isoformat(timespec="seconds"),
            "project": paths.get(row.balance.project_id),
            "run": award.run_id if award.run_id in runs else None,
            "lease": award.lease and str(award.lease),
            "steps": award.steps,
            "tokens": award.lease_tokens,
            "operations_per_token": award.operations_per_token,
            "device": award.device and award.device.name,
            "team": award.team and award.team.slug,
            "audited": row.balance.site_wide,
        }
        for row in rows
    ]


def payments_of(account: User, before: int | None, limit: int) -> list[Record]:
    """Return the account's payments, paged and with hidden projects and runs as in `entries_of`."""
    payments = Spending.objects.filter(account=account).order_by("-pk")
    rows = list((payments.filter(pk__lt=before) if before else payments)[:limit])
    paths = _seen_paths(account, {row.project_id for row in rows})
    runs = _seen_runs(account, {row.run_id for row in rows})
    return [
        {
            "id": row.pk,
            "time": row.created_at.isoformat(timespec="seconds"),
            "kind": row.kind,
            "millicredits": row.millicredits,
            "project": paths.get(row.project_id),
            "run": row.run_id if row.run_id in runs else None,
        }
        for row in rows
    ]


def every(read: Reader, account: User) -> Iterator[Record]:
    return chain.from_iterable(_batches(read, account))


def _batches(read: Reader, account: User) -> Iterator[list[Record]]:
    """Yield all the account's rows a batch at a time, with no cursor left open between batches."""
    before = None
    while rows := read(account, before, ROWS_AT_ONCE):
        yield rows
        before = rows[-1]["id"]


def teams_of(account: User) -> Iterator[Record]:
    for place in Teammate.objects.filter(account=account).select_related("team"):
        yield {
            "team": place.team.slug,
            "name": place.team.name,
            "joined": place.joined_at.isoformat(timespec="seconds"),
            "founder": place.team.founder_id == account.pk,
        }


def enrolments_of(account: User) -> Iterator[Record]:
    enrolments = Enrolment.objects.filter(device__owner=account, team__isnull=False)
    for device, team in enrolments.order_by("pk").values_list("device", "team__slug"):
        yield {"device": str(device), "team": team}


def _seen_paths(account: User, ids: set[int | None]) -> dict[int | None, str]:
    seen = visible_projects(account).filter(pk__in=[key for key in ids if key])
    return {project.pk: project.path for project in seen}


def _seen_runs(account: User, ids: set[int | None]) -> set[int]:
    seen = visible_runs(account).filter(pk__in=[key for key in ids if key])
    return set(seen.values_list("pk", flat=True))


def ledger_download(account: User) -> StreamingHttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, "ledger.csv")}
    return StreamingHttpResponse(_pieces(account), "text/csv; charset=utf-8", headers=headers)


async def _pieces(account: User) -> AsyncIterator[bytes]:
    yield csv_lines([LEDGER_COLUMNS])
    batches = _batches(entries_of, account)
    while rows := await sync_to_async(lambda: next(batches, None))():
        yield csv_lines([row[column] for column in LEDGER_COLUMNS] for row in rows)
