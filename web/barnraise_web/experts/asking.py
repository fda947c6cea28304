"""Finding volunteers' devices for a prompt to a tree."""

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.experts.selectors import Branches, Node
from barnraise_web.serving.hosting import note_demand
from barnraise_web.serving.models import Service
from barnraise_web.serving.selectors import why_unready


def service_for(branches: Branches, prompt: str) -> tuple[Service, list[Node]]:
    """The last on the prompt's way that devices hold now, and the way as far as that."""
    if not branches.tree.served:
        raise RefusedError(Code.NOT_FOUND, "That tree is not served. /v1/models lists what is.")
    way, reason = branches.way_for(prompt), "it is not served"
    services = Service.objects.filter(version__in=[node.version for node in way]).in_bulk()
    while way:
        if service := services.get(way[-1].run):
            note_demand(service)
            if not (reason := why_unready(service) or ""):
                return service, way
        way.pop()
    raise RefusedError(Code.OVERLOADED, f"Not even the tree's base can answer now: {reason}.")
