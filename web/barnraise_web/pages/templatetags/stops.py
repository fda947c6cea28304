"""These tags show a run's state and the operator's stop, on the run's and model's pages."""

from typing import Any

from django import template
from django.urls import reverse
from django.utils.html import format_html

from barnraise.protocol.resources import STOPPED
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.models import Run, Stop
from barnraise_web.runs.selectors.access import stop_on, stopped_runs

register = template.Library()


@register.simple_tag(takes_context=True)
def run_state(context: template.Context, run: Run) -> str:
    """Show a badge with the run's state.

    The stops are read once for a page, however many runs it lists.
    """
    page: dict[Any, Any] = context.render_context.dicts[0]
    if not run.ended_at and STOPPED not in page:
        page[STOPPED] = stopped_runs()
    state = STOPPED if run.pk in page.get(STOPPED, ()) else run.state
    return format_html('<span class="badge state {}">{}</span>', state, state.capitalize())


@register.simple_tag
def stop_notice(run: Run, style: str = "") -> str:
    """Show the notice of the operator's stop on the run, if there is one.

    A stop on the whole site is not shown on a run that has ended.
    """
    if not (stop := stop_on(run)) or (run.ended_at and not stop.run_id):
        return ""
    return format_html('<p class="notice error {}">{}</p>', style, stop.notice_for(run.pk))


@register.simple_tag
def stop_button(run: Run, visitor: Visitor) -> str:
    """Show an operator the button that stops the run, unless the run has a stop of its own.

    A run that only shares another's stop can be given its own, which outlasts the shared one.
    """
    if not visitor.is_staff or Stop.objects.filter(run=run.root_id).exists():
        return ""
    address = reverse("pages:stop_run", args=[run.pk])
    return format_html('<a id="stop" class="button danger" href="{}">Stop the run</a>', address)
