"""These views show a person their own ledger, and trace each entry to its lease."""

from datetime import datetime
from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render

from barnraise.coordination.credit import DEPOSIT_LEASES, REWARD_SHARE
from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.credit import records
from barnraise_web.credit.models import Award
from barnraise_web.credit.selectors import wealth_of
from barnraise_web.inference.serving.models import Fee
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.query import number_in
from barnraise_web.runs.models import Update
from barnraise_web.runs.selectors.access import visible_runs

ROWS_PER_PAGE = 50


@signed_in("GET")
def entries(request: SignedInRequest) -> HttpResponse:
    return render(request, "pages/credit/ledger.html", _listing(request, records.entries_of))


@signed_in("GET")
def payments(request: SignedInRequest) -> HttpResponse:
    fees = Fee.objects.filter(account=request.user).order_by("-day", "-pk")[:ROWS_PER_PAGE]
    context = _listing(request, records.payments_of) | {"fees": fees}
    return render(request, "pages/credit/payments.html", context)


@signed_in("GET")
def download(request: SignedInRequest) -> HttpResponseBase:
    return records.ledger_download(request.user)


@signed_in("GET")
def award(request: SignedInRequest, award_id: int) -> HttpResponse:
    if not (found := Award.objects.filter(pk=award_id, balance__account=request.user).first()):
        raise RefusedError(Code.NOT_FOUND, "Your ledger has no such entry.")
    run = visible_runs(request.user).filter(pk=found.run_id or 0).first()
    context = {
        "award": found,
        "run": run,
        "update": Update.objects.filter(lease=found.lease).first() if run and found.lease else None,
        "entries": found.entries.order_by("pk"),
        "deposit_leases": DEPOSIT_LEASES,
        "reward_share": REWARD_SHARE,
    }
    return render(request, "pages/credit/award.html", context)


def _listing(request: SignedInRequest, read: records.Reader) -> dict[str, Any]:
    """Return the template context for one page of ledger rows.

    Pages go by the last id shown, since counting a year's entries would be slow.
    """
    before = number_in(request, "before")
    found = read(request.user, before, ROWS_PER_PAGE + 1)
    rows = [row | {"time": datetime.fromisoformat(row["time"])} for row in found[:ROWS_PER_PAGE]]
    return {
        "wealth": wealth_of(request.user.pk),
        "rows": rows,
        "before": before,
        "older": rows[-1]["id"] if len(found) > ROWS_PER_PAGE else None,
    }
