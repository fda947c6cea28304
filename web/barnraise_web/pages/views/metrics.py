"""These views download a run's metrics, and compare runs side by side."""

import re

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.exports.metrics import metrics_download
from barnraise_web.pages.guards import public
from barnraise_web.pages.query import text_in
from barnraise_web.pages.selectors.comparison import MAX_RUNS, comparison_of
from barnraise_web.projects.selectors import get_project
from barnraise_web.runs.selectors.access import get_run


@public
def download(request: HttpRequest, run_id: int) -> StreamingHttpResponse:
    return metrics_download(get_run(request.user, run_id), text_in(request, "format") or "csv")


@public
def compare(request: HttpRequest, owner: str, slug: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    run_ids = _runs_in(request)
    if len(request.GET.getlist("runs")) > 1:  # As a form sends its ticks.
        return redirect(f"{request.path}?runs={','.join(map(str, sorted(run_ids)))}")
    context = {"project": project, "comparison": comparison_of(request.user, project, run_ids)}
    return render(request, "pages/compare/page.html", context)


def _runs_in(request: HttpRequest) -> list[int]:
    names = ",".join(request.GET.getlist("runs")).replace(",", " ").split()
    if not all(re.fullmatch(r"[0-9]{1,15}", name) for name in names):
        raise RefusedError(
            Code.INVALID, "The runs in the address must be numbers, as in ?runs=1,2,3."
        )
    run_ids = list(dict.fromkeys(map(int, names)))
    if len(run_ids) > MAX_RUNS:
        raise RefusedError(
            Code.INVALID,
            f"That is {len(run_ids):,} runs, and a chart holds {MAX_RUNS} at most. "
            "Go back and tick fewer.",
        )
    return run_ids
