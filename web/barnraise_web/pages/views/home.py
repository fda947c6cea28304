"""These views serve the front page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache

from barnraise_web.pages.guards import public
from barnraise_web.pages.selectors.report import RunReport
from barnraise_web.pages.selectors.showcase import featured_run
from barnraise_web.runs.selectors.access import get_run


@public
def show(request: HttpRequest) -> HttpResponse:
    run = featured_run()
    return render(request, "pages/home/page.html", {"run": run, "report": run and RunReport(run)})


@public
@never_cache
def live(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_run(request.user, run_id)
    return render(request, "pages/home/live.html", {"run": run, "report": RunReport(run)})
