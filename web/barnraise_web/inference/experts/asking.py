"""This module finds the served models that can answer a prompt to a tree."""

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.inference.experts.selectors import Branches, Node
from barnraise_web.inference.serving.hosting import note_demand
from barnraise_web.inference.serving.models import Service
from barnraise_web.inference.serving.selectors import why_unready


def services_for(branches: Branches, prompt: str) -> dict[Service, Node]:
    """Return the last service on the prompt's way that can answer now, and then those above it.

    Each service maps to its node in the tree.
    """
    if not branches.tree.served:
        raise RefusedError(Code.NOT_FOUND, "That tree is not served. /v1/models lists what is.")
    way, reason = branches.way_for(prompt), "it is not served"
    served = Service.objects.filter(version__in=[node.version for node in way])
    by_run = served.select_related("run__project__owner").in_bulk()
    upwards = {by_run[node.run]: node for node in reversed(way) if node.run in by_run}
    for service in list(upwards):
        note_demand(service)
        if not (reason := why_unready(service) or ""):
            return upwards
        del upwards[service]
    raise RefusedError(Code.OVERLOADED, f"Not even the tree's base can answer now: {reason}.")
