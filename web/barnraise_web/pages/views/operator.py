"""These views show what waits for the operator, and let them stop a run or the site."""

from django.http import HttpResponse
from django.shortcuts import redirect, render

from barnraise_web.audits.selectors import open_appeals
from barnraise_web.pages.forms.trust import StatementForm
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.query import page_of
from barnraise_web.pages.selectors.decisions import decision_keys, decisions_of
from barnraise_web.projects import oversight as reports
from barnraise_web.projects.models import Report
from barnraise_web.projects.selectors import require_operator
from barnraise_web.runs.models import Stop
from barnraise_web.runs.selectors.access import get_run
from barnraise_web.runs.services import oversight

_ROWS = 50
_WHAT_A_STOP_DOES = "Devices stop at once, and get no more work until you lift the stop."
_WHAT_IT_REACHES = " The model answers no prompts. That goes for all that builds on its weights."


@signed_in("GET")
def show(request: SignedInRequest) -> HttpResponse:
    require_operator(request.user)
    open_reports = Report.objects.filter(closed_at=None).order_by("pk")
    page = page_of(request, decision_keys(), _ROWS)
    context = {
        "site_stopped": Stop.objects.filter(run=None).exists(),
        "stops": Stop.objects.select_related("run").order_by("pk"),
        "appeals": open_appeals().select_related("account", "device__owner", "project")[:_ROWS],
        "reports": open_reports.select_related("project__owner", "reporter")[:_ROWS],
        "page": page,
        "decisions": decisions_of(page),
    }
    return render(request, "pages/operator/page.html", context)


@signed_in("GET", "POST")
def stop(request: SignedInRequest, run_id: int | None = None) -> HttpResponse:
    run = None if run_id is None else get_run(request.user, run_id)
    require_operator(request.user)
    form = StatementForm(request, "The reason, which volunteers and scientists will read")
    if form.is_valid():
        oversight.stop(request.user, run, form.cleaned_data["text"])
        return redirect("pages:operator")
    context = {
        "form": form,
        "title": "Stop the run" if run else "Stop the site",
        "about": _WHAT_A_STOP_DOES + _WHAT_IT_REACHES * bool(run),
        "back": "/operator/",
        "danger": True,
    }
    return render(request, "pages/trust/statement.html", context, status=form.status)


@signed_in("POST")
def lift(request: SignedInRequest, run_id: int | None = None) -> HttpResponse:
    oversight.lift_stop(request.user, None if run_id is None else get_run(request.user, run_id))
    return redirect("pages:operator")


@signed_in("POST")
def close_report(request: SignedInRequest, report_id: int) -> HttpResponse:
    reports.close_report(request.user, report_id)
    return redirect("pages:operator")
