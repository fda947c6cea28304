"""A volunteer's way in."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from barnraise_web.accounts.models import User
from barnraise_web.infra.links import absolute_url
from barnraise_web.installing.lines import install_lines
from barnraise_web.pages.guards import public
from barnraise_web.pages.views.devices import list_context
from barnraise_web.runs.selectors.demands import demands_of, runs_wanting_help

MAX_RUNS_SHOWN = 10


@public
def show(request: HttpRequest) -> HttpResponse:
    runs = runs_wanting_help(request.user)
    context = {
        "install_lines": install_lines(request),
        "site_url": absolute_url(request),
        "wanted": [(run, demands_of(run)) for run in runs[:MAX_RUNS_SHOWN]],
        "more_runs": max(runs.count() - MAX_RUNS_SHOWN, 0),
    }
    own = list_context(request, request.user) if isinstance(request.user, User) else {}
    return render(request, "pages/contribute.html", context | own)
