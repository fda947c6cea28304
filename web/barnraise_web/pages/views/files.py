"""A project's files."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.datasets import services
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.views.projects import project_page
from barnraise_web.projects.selectors import (
    get_project,
    require_manager,
    require_may_add,
)
from barnraise_web.runs.services import lifecycle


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
    return project_page(request, project, refusals) if refusals else redirect(project)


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
