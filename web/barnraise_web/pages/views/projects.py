"""These views find, show and create projects."""

from collections.abc import Sequence
from http import HTTPStatus

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from barnraise.protocol.errors import RefusedError
from barnraise.protocol.limits import MAX_FILES
from barnraise_web.credit.boards import Board
from barnraise_web.credit.rankings import rows_of
from barnraise_web.credit.selectors import spendable
from barnraise_web.inference.experts.selectors import visible_trees
from barnraise_web.infra.statuses import status_for
from barnraise_web.pages.forms.projects import ProjectForm
from barnraise_web.pages.guards import SignedInRequest, public, signed_in
from barnraise_web.pages.query import MAX_QUERY_LENGTH, page_of, text_in
from barnraise_web.pages.selectors.showcase import project_cards
from barnraise_web.projects import services
from barnraise_web.projects.models import Project, Role
from barnraise_web.projects.selectors import (
    can_manage,
    get_project,
    has_role,
)
from barnraise_web.runs.paths.selectors import read_paths_of
from barnraise_web.runs.selectors.access import visible_runs
from barnraise_web.runs.selectors.demands import runs_wanting_help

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
    return project_page(request, get_project(request.user, owner, slug))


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


def project_page(
    request: HttpRequest, project: Project, refusals: Sequence[RefusedError] = ()
) -> HttpResponse:
    manager = can_manage(request.user, project)
    runs = visible_runs(request.user).filter(project=project).roots()
    read_paths_of(page := page_of(request, runs, _RUNS_PER_PAGE))
    context = {
        "project": project,
        "manager": manager,
        "member": has_role(request.user, project, Role.HELPER),
        "admin": has_role(request.user, project, Role.ADMIN),
        "page": page,
        "wanting": runs_wanting_help(request.user).filter(project=project).first(),
        "standings": rows_of(Board(project_id=project.pk), 0, _TOP_CONTRIBUTORS),
        "trees": visible_trees(request.user).filter(run__project=project)[:_RUNS_PER_PAGE],
        "gifts": spendable(project=project),
        "files": list(project.files.all()) if manager else [],
        "max_bytes": settings.MAX_UPLOAD_BYTES,
        "max_files": MAX_FILES,
        "refusals": refusals,
    }
    status = status_for(refusals[0]) if refusals else HTTPStatus.OK
    return render(request, "pages/project/page.html", context, status=status)
