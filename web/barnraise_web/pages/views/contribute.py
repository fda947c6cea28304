"""These views offer a volunteer the two ways to help: the browser's tab, and the agent."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache

from barnraise.coordination.tabs import memory_bytes
from barnraise.protocol.resources import RunState
from barnraise_web.accounts.models import User
from barnraise_web.credit.selectors import why_uncounted
from barnraise_web.devices.tabs.models import Graph
from barnraise_web.devices.tabs.selectors import offer_of, runs_for_tabs
from barnraise_web.devices.tabs.services import order_graph
from barnraise_web.infra.content_policy import ISOLATING_HEADERS
from barnraise_web.infra.links import absolute_url
from barnraise_web.ops.installer.scripts import install_lines
from barnraise_web.pages.guards import public
from barnraise_web.pages.query import number_in
from barnraise_web.pages.selectors.report import RunReport
from barnraise_web.pages.selectors.tab_account import newest_award, tab_account
from barnraise_web.pages.views.devices import list_context
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.access import get_run, visible_runs
from barnraise_web.runs.selectors.demands import demands_of, demands_of_each, runs_wanting_help

MAX_RUNS_SHOWN = 10


@public
@never_cache
def show(request: HttpRequest) -> HttpResponse:
    runs = runs_wanting_help(request.user)
    context = {
        "install_lines": install_lines(request),
        "site_url": absolute_url(request),
        "wanted": demands_of_each(list(runs[:MAX_RUNS_SHOWN])).items(),
        "more_runs": max(runs.count() - MAX_RUNS_SHOWN, 0),
        "tab_policy": settings.TAB_POLICY,
    }
    if settings.TAB_POLICY != "off":
        # Runs whose credit counts come first.
        fitting = sorted(runs_for_tabs(request.user), key=lambda run: bool(why_uncounted(run)))
        if run := _run_to_show(request, fitting):
            others = [(other, memory_bytes(other.plan)) for other in fitting if other != run]
            context |= _tab_context(request, run) | {"others": others[:MAX_RUNS_SHOWN]}
            context["demands"] = demands_of(run) if run.head and not run.ended_at else None
    own = list_context(request, request.user) if isinstance(request.user, User) else {}
    response = render(request, "pages/contribute.html", context | own)
    for name, value in ISOLATING_HEADERS.items():
        response[name] = value
    return response


@public
@never_cache
def live(request: HttpRequest, run_id: int) -> HttpResponse:
    context = _tab_context(request, get_run(request.user, run_id))
    return render(request, "pages/tab/regions.html", context)


def _run_to_show(request: HttpRequest, fitting: list[Run]) -> Run | None:
    """Return the run that was asked for, or else choose one to show.

    The first choice is a run that fits a tab, then one that is about to start, then one that can
    say why it does not fit.
    """
    if (run_id := number_in(request, "run")) is not None:
        run = get_run(request.user, run_id)
        return min(run.training_runs, key=lambda each: each.progress)
    starting = visible_runs(request.user).filter(state=RunState.PREPARING, starts_itself=True)
    return next(iter(fitting), None) or starting.first() or runs_wanting_help(request.user).first()


def _tab_context(request: HttpRequest, run: Run) -> dict[str, Any]:
    order_graph(run, Graph.Purpose.STEP)
    offer = offer_of(run, request.user).model_dump_json() if run.head else ""
    after = number_in(request, "after")
    after = newest_award() if after is None else after
    return {
        "run": run,
        "report": RunReport(run),
        "offer": offer,
        "after_award": after,
        "tab": tab_account(request, after),
        "tab_policy": settings.TAB_POLICY,
    }
