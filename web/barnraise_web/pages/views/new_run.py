"""Starting a run."""

from django.http import HttpResponse
from django.shortcuts import redirect, render

from barnraise_web.pages.forms.runs import RunForm
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.selectors.sizes import size_offers, suggested_size
from barnraise_web.projects.selectors import get_project, require_may_add
from barnraise_web.runs.services.lifecycle import create_run


@signed_in("GET", "POST")
def start(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    require_may_add(request.user, project)
    files = list(project.files.all())
    data_bytes = sum(file.size for file in files)
    offers = size_offers(data_bytes)
    suggested = suggested_size(offers, data_bytes)

    form = RunForm(request, [file.name for file in files], suggested)
    if form.is_valid():
        with form.showing_refusal():
            return redirect(create_run(request.user, project, form.recipe()))
    context = {
        "project": project,
        "form": form,
        "files": files,
        "chosen": set(form["uploads"].value()),
        "offers": offers,
        "suggested": suggested,
    }
    return render(request, "pages/run/new.html", context, status=form.status)
