from collections.abc import Callable

from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse

from barnraise.protocol.errors import RefusedError
from barnraise.protocol.messages import Problem
from barnraise_web.infra.statuses import status_for
from barnraise_web.ops.retention import visitors
from barnraise_web.ops.retention.traffic import Meter

Respond = Callable[[HttpRequest], HttpResponseBase]


def metering(respond: Respond) -> Respond:
    """Count each response's `egress`, which is a store's name and the bytes that leave it.

    A visitor's download may be refused. It has read nothing by then, so it has cost no traffic.
    """
    meter = Meter()

    def metered(request: HttpRequest) -> HttpResponseBase:
        response = respond(request)
        store, size = getattr(response, "egress", None) or ("", 0)
        if size and _is_visitor(request):
            try:
                visitors.admit(store, size)
            except RefusedError as refusal:
                return _refused(request, refusal)
        elif size and meter.add(store, size):
            meter.write()
        return response

    return metered


def _is_visitor(request: HttpRequest) -> bool:
    """Return whether the caller is signed out or a guest.

    A guest counts as a visitor, since anyone can get a tab's token.
    """
    if bearer := getattr(request, "auth", None):
        return bool(bearer.owner.guest)
    return not request.user.is_authenticated


def _refused(request: HttpRequest, refusal: RefusedError) -> HttpResponse:
    status, headers = status_for(refusal), {"X-Content-Type-Options": "nosniff"}
    if request.path.startswith("/api/"):
        problem = Problem(code=refusal.code, reason=refusal.reason)
        return JsonResponse(problem.model_dump(), status=status, headers=headers)
    return HttpResponse(refusal.reason, "text/plain; charset=utf-8", status, headers=headers)
