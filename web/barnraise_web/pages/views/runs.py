"""Watching, steering and downloading a run."""

from typing import Any

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.utils.http import content_disposition_header
from django.views.decorators.cache import never_cache

from barnraise.coordination.states import commands_for, obey
from barnraise.protocol.resources import RunState
from barnraise_web.pages.archive import zipped
from barnraise_web.pages.guards import SignedInRequest, public, signed_in
from barnraise_web.pages.query import number_in
from barnraise_web.pages.selectors.report import RunReport
from barnraise_web.projects.selectors import can_manage, require_manager
from barnraise_web.runs.selectors.access import get_run
from barnraise_web.runs.selectors.versions import model_files
from barnraise_web.runs.services import lifecycle


@public
def show(request: HttpRequest, run_id: int) -> HttpResponse:
    return render(request, "pages/run/page.html", _context(request, run_id))


@public
@never_cache
def live(request: HttpRequest, run_id: int) -> HttpResponse:
    return render(request, "pages/run/live.html", _context(request, run_id))


@public
def download(request: HttpRequest, run_id: int) -> StreamingHttpResponse:
    run = get_run(request.user, run_id)
    model = model_files(run, number_in(request, "version"))
    mark = "-tainted" if model.taint else ""
    name = f"{run.project.slug}-run-{run.pk}-version-{model.version}{mark}.zip"
    return StreamingHttpResponse(
        zipped(run.store, model.files),
        content_type="application/zip",
        headers={"Content-Disposition": content_disposition_header(True, name)},
    )


@signed_in("POST")
def steer(request: SignedInRequest, run_id: int, command: str) -> HttpResponse:
    return redirect(lifecycle.command(request.user, get_run(request.user, run_id).pk, command))


@signed_in("GET", "POST")
def cancel(request: SignedInRequest, run_id: int) -> HttpResponse:
    run = get_run(request.user, run_id)
    if request.method == "POST":
        return redirect(lifecycle.command(request.user, run.pk, "cancel"))
    require_manager(request.user, run.project)
    obey(RunState(run.state), "cancel")  # So as not to ask about what would then be refused.
    return render(request, "pages/run/cancel.html", {"run": run})


def _context(request: HttpRequest, run_id: int) -> dict[str, Any]:
    run = get_run(request.user, run_id)
    manager = can_manage(request.user, run.project)
    return {
        "run": run,
        "report": RunReport(run),
        "manager": manager,
        "commands": commands_for(RunState(run.state)) if manager else [],
    }
