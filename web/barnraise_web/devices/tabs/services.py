"""This module orders the export of graphs.

An export can take a core for minutes, so it waits until a tab wants the graph.
"""

from django.conf import settings

from barnraise.coordination import tabs
from barnraise.protocol.resources import RunState
from barnraise_web.devices.tabs.models import Graph
from barnraise_web.infra import jobs
from barnraise_web.runs.models import Run

TASK = "graphs"


def order_graph(run: Run, purpose: Graph.Purpose) -> bool:
    """Order the graph's export if it is wanted, and return whether the graph is on its way.

    A page calls this when it would offer the graph to a browser.
    """
    if not is_wanted(run, purpose):
        return False
    if not jobs.is_owed(TASK, subject := f"{run.pk} {purpose}"):
        jobs.enqueue(TASK, subject, run.pk)
    return True


def is_wanted(run: Run, purpose: Graph.Purpose) -> bool:
    """Return whether a browser could use the graph now, and no export has been tried yet."""
    if settings.TAB_POLICY == "off" or not run.has_checkpoints:
        return False
    if run.graphs.filter(purpose=purpose).exists():
        return False
    if purpose == Graph.Purpose.ANSWER:
        return tabs.fits_a_playground(run.plan)
    return run.state == RunState.RUNNING and not tabs.why_not_in_a_tab(run.plan)
