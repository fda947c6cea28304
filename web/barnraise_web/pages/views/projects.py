"""Finding, opening and filling projects."""

from collections.abc import Sequence
from http import HTTPStatus

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import MAX_FILES
from barnraise_web.credit.selectors import leaderboard
from barnraise_web.infra.statuses import status_for
from barnraise_web.pages.forms.projects import ProjectForm
from barnraise_web.pages.guards import SignedInRequest, public, signed_in
from barnraise_web.pages.query import MAX_QUERY_LENGTH, page_of, text_in
from barnraise_web.pages.selectors.showcase import project_cards
from barnraise_web.projects import services
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import (
    can_manage,
    get_project,
    require_manager,
    require_may_add,
)
from barnraise_web.runs.selectors.access import visible_runs
from barnraise_web.runs.services import lifecycle

PROJECTS_PER_PAGE = 24
_RUNS_PER_PAGE = 20
_TOP_CONTRIBUTORS = 10


@public
def browse(request: HttpRequest) -> HttpResponse:
    search = text_in(request, "q")
    page = page_of(request, project_cards(request.user, search), PROJECTS_PER_PAGE)
    context = {"page": page, "search": search, "max_length": MAX_QUERY_LENGTH}
    return render(request, "pages/project/list.html", context)


@public
def show(request: HttpRequest, owner: str, slug: str) -> HttpResponse:
    return _project_page(request, get_project(request.user, owner, slug))


@signed_in("GET", "POST")
def create(request: SignedInRequest) -> HttpResponse:
    form = ProjectForm(request)
    if form.is_valid():
        with form.showing_refusal():
            return redirect(services.create_project(request.user, form.project()))
    context = {
        "form": form,
        "allowed": services.may_open_project(request.user),
        "needs_approval": settings.PROJECT_POLICY == "approval" and not request.user.is_staff,
    }
    return render(request, "pages/project/new.html", context, status=form.status)


@signed_in("GET", "POST")
def edit(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    require_manager(request.user, project)
    form = ProjectForm(request, initial={"name": project.name, "description": project.description})
    if form.is_valid():
        services.describe_project(request.user, project, form.project())
        return redirect(project)
    context = {"form": form, "project": project}
    return render(request, "pages/project/edit.html", context, status=form.status)


@signed_in("POST")
def upload(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    """One bad file does not cost the others their upload."""
    project = get_project(request.user, owner, slug)
    require_may_add(request.user, project)
    files = request.FILES.getlist("files")
    refusals = [] if files else [RefusedError(Code.INVALID, "Choose at least one file.")]
    for file in files:
        try:
            services.add_file(request.user, project, file.name or "", file)
        except RefusedError as refusal:
            refusals.append(refusal)
    if (added := len(files) - len(refusals)) > 0:
        messages.success(request, f"Uploaded {added:,} file{pluralize(added)}.")
    return _project_page(request, project, refusals) if refusals else redirect(project)


@signed_in("GET", "POST")
def delete_file(request: SignedInRequest, owner: str, slug: str, file_id: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    require_manager(request.user, project)
    if not (file := project.files.filter(pk=file_id).first()):
        raise RefusedError(Code.NOT_FOUND, "The project has no such file.")
    if request.method != "POST":
        return render(request, "pages/project/delete_file.html", {"file": file})
    lifecycle.delete_file(request.user, file)
    messages.success(request, f"Deleted {file.name}.")
    return redirect(project)


def _project_page(
    request: HttpRequest, project: Project, refusals: Sequence[RefusedError] = ()
) -> HttpResponse:
    manager = can_manage(request.user, project)
    runs = visible_runs(request.user).filter(project=project)
    context = {
        "project": project,
        "manager": manager,
        "page": page_of(request, runs, _RUNS_PER_PAGE),
        "standings": leaderboard(project, limit=_TOP_CONTRIBUTORS),
        "files": list(project.files.all()) if manager else [],
        "max_bytes": settings.MAX_UPLOAD_BYTES,
        "max_files": MAX_FILES,
        "refusals": refusals,
    }
    status = status_for(refusals[0]) if refusals else HTTPStatus.OK
    return render(request, "pages/project/page.html", context, status=status)
