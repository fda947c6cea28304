"""These tags supply what a run's page says about throughput, traffic and rounds."""

from typing import Any

from django import template
from django.http import HttpRequest

from barnraise_web.devices.selectors import total_energy
from barnraise_web.pages.query import number_in
from barnraise_web.pages.selectors.curve import curve_with_traffic
from barnraise_web.pages.selectors.outcomes import OUTCOMES
from barnraise_web.pages.selectors.report import RunReport
from barnraise_web.pages.selectors.timeline import timeline_of
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors import metrics

register = template.Library()


@register.filter
def with_traffic(report: RunReport) -> str:
    checkpoints = report.checkpoints if report.run.head else []
    return curve_with_traffic(report.run, [version.number for version in checkpoints])


@register.simple_tag
def chosen_round(request: HttpRequest) -> int | None:
    return number_in(request, "round")


@register.inclusion_tag("pages/run/timeline.html")
def round_timeline(run: Run, request: HttpRequest) -> dict[str, Any]:
    timeline = timeline_of(run, chosen_round(request)) if run.head else None
    return {"run": run, "timeline": timeline, "outcomes": OUTCOMES}


@register.inclusion_tag("pages/run/totals.html")
def run_totals(run: Run) -> dict[str, Any]:
    traffic = metrics.total_traffic(run) if run.head else metrics.Traffic()
    exchange = metrics.exchange_bytes(run, traffic.steps)
    moved = traffic.bytes_up + traffic.bytes_down
    return {
        "traffic": traffic,
        "exchange": exchange,
        "energy": total_energy(run.energy.all()),
        "reduction": round(exchange / moved, 1) if moved else None,
        "parameters": metrics.travelling_parameters(run),
    }
