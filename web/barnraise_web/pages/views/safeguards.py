"""These views manage a project's referees and probes, and let anyone report a project."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from barnraise_web.audits.services import referees
from barnraise_web.infra.rates import Rate, client_address
from barnraise_web.pages.confirming import ask_first
from barnraise_web.pages.forms.trust import ProbeForm, StatementForm
from barnraise_web.pages.guards import SignedInRequest, public_form, signed_in
from barnraise_web.projects import oversight
from barnraise_web.projects.models import Project, Role
from barnraise_web.projects.selectors import get_project, get_project_as, has_role

_REPORTS = Rate("reports", 10, 3_600)


@signed_in("GET")
def show(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project = _managed(request, owner, slug)
    own = set(project.referees.values_list("device", flat=True))
    devices = referees.possible_referees(request.user, project)
    context = {
        "project": project,
        "admin": has_role(request.user, project, Role.ADMIN),
        "devices": [(device, device.pk in own) for device in devices],
    }
    return render(request, "pages/project/safeguards.html", context)


@signed_in("POST")
def name_device(request: SignedInRequest, owner: str, slug: str, device_id: str) -> HttpResponse:
    project = _managed(request, owner, slug)
    referees.name_referee(request.user, project, UUID(device_id), "own" in request.POST)
    return _back_to(project)


@signed_in("GET", "POST")
def add_probe(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project, form = _managed(request, owner, slug), ProbeForm(request)
    if form.is_valid():
        with form.showing_refusal():
            referees.track_probe(request.user, project, **form.cleaned_data)
            return _back_to(project)
    return _ask(request, project, form, "Add a probe")


@signed_in("GET", "POST")
def remove_probe(request: SignedInRequest, owner: str, slug: str, probe_id: str) -> HttpResponse:
    project = _managed(request, owner, slug)
    if request.method != "POST":
        return ask_first(
            request,
            "Remove this probe?",
            "Its text goes, and runs no longer show what their checkpoints measured for it.",
            "Remove the probe",
            _page_of(project),
        )
    oversight.remove_probe(request.user, project, int(probe_id))
    return _back_to(project)


@public_form
def report(request: HttpRequest, owner: str, slug: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    form = StatementForm(request, "What is wrong? Only the site's operators read this.")
    if form.is_valid():
        with form.showing_refusal():
            _REPORTS.spend(request.user.pk or client_address(request))
            oversight.report_project(request.user, project, form.cleaned_data["text"])
            messages.success(request, "Thank you. The operator has your report.")
            return redirect(project)
    context = {
        "form": form,
        "title": "Report",
        "about": project,
        "back": project.get_absolute_url(),
    }
    return render(request, "pages/trust/statement.html", context, status=form.status)


def _managed(request: SignedInRequest, owner: str, slug: str) -> Project:
    return get_project_as(request.user, owner, slug, Role.EDITOR)


def _back_to(project: Project) -> HttpResponse:
    return redirect(_page_of(project))


def _page_of(project: Project) -> str:
    return f"{project.get_absolute_url()}safeguards/"


def _ask(request: HttpRequest, project: Project, form: ProbeForm, title: str) -> HttpResponse:
    context = {"form": form, "title": title, "about": project, "back": _page_of(project)}
    return render(request, "pages/trust/statement.html", context, status=form.status)
