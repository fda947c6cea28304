"""These views upload, import, edit and delete a project's files."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.pages.forms.files import FileForm
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.views.projects import project_page
from barnraise_web.projects.datasets import imports, services
from barnraise_web.projects.datasets.models import DataFile
from barnraise_web.projects.datasets.surveys import request_survey
from barnraise_web.projects.selectors import (
    get_project,
    require_manager,
    require_may_add,
)
from barnraise_web.runs.services import files as run_files


@signed_in("POST")
def upload(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    """Add the posted files to the project. One bad file does not cost the others their upload."""
    project = get_project(request.user, owner, slug)
    require_may_add(request.user, project)
    files = request.FILES.getlist("files")
    refusals = [] if files else [RefusedError(Code.INVALID, "Choose at least one file.")]
    for file in files:
        try:
            request_survey(services.add_file(request.user, project, file.name or "", file))
        except RefusedError as refusal:
            refusals.append(refusal)
    if (added := len(files) - len(refusals)) > 0:
        messages.success(request, f"Uploaded {added:,} file{pluralize(added)}.")
    return project_page(request, project, refusals) if refusals else redirect(project)


@signed_in("POST")
def begin_import(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    require_may_add(request.user, project)
    try:
        imports.begin_import(request.user, project, request.POST.get("address", ""))
    except RefusedError as refusal:
        return project_page(request, project, [refusal])
    return redirect(project)


@signed_in("POST")
def dismiss_import(request: SignedInRequest, owner: str, slug: str, import_id: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    imports.dismiss_import(request.user, project, UUID(import_id))
    return redirect(project)


@signed_in("GET", "POST")
def show(request: SignedInRequest, owner: str, slug: str, file_id: str) -> HttpResponse:
    file = _managed_file(request, owner, slug, file_id)
    form = FileForm(request, file)
    if form.is_valid():
        with form.showing_refusal():
            services.change_file(request.user, file, form.change())
            messages.success(request, "Saved.")
            return redirect(file)
    request_survey(file)
    context = {"file": file, "project": file.project, "survey": file.survey, "form": form}
    return render(request, "pages/file/page.html", context, status=form.status)


@signed_in("GET", "POST")
def delete_file(request: SignedInRequest, owner: str, slug: str, file_id: str) -> HttpResponse:
    file = _managed_file(request, owner, slug, file_id)
    if request.method != "POST":
        return render(request, "pages/project/delete_file.html", {"file": file})
    run_files.delete_file(request.user, file)
    messages.success(request, f"Deleted {file.name}.")
    return redirect(file.project)


def _managed_file(request: SignedInRequest, owner: str, slug: str, file_id: str) -> DataFile:
    project = get_project(request.user, owner, slug)
    require_manager(request.user, project)
    if file := project.files.filter(pk=file_id).first():
        return file
    raise RefusedError(Code.NOT_FOUND, "The project has no such file.")
