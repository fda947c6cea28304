"""This module refuses the requests that no view could answer properly."""

from django.conf import settings
from django.http import HttpRequest, HttpResponseBadRequest, HttpResponseBase, JsonResponse
from django.views.defaults import bad_request

from barnraise.protocol.errors import Code
from barnraise.protocol.messages import Problem
from barnraise_web.infra.content_policy import Handler


def refuse_unknown_proxies(respond: Handler) -> Handler:
    """Refuse HTTPS requests that come through an untrusted proxy, on a site that needs HTTPS.

    Otherwise pages would redirect to themselves without end, and all clients would count as one.
    """

    def answer(request: HttpRequest) -> HttpResponseBase:
        unbelieved = request.headers.get("X-Forwarded-Proto") == "https" and not request.is_secure()
        if unbelieved and settings.SECURE_SSL_REDIRECT:
            return HttpResponseBadRequest(
                f"This came through a proxy at {request.META.get('REMOTE_ADDR')}. If that is the "
                "site's own, its operator must add it to BARNRAISE_TRUSTED_PROXIES.\n",
                content_type="text/plain",
            )
        return respond(request)

    return answer


def refuse_nulls(respond: Handler) -> Handler:
    """Refuse addresses with a null character, which a PostgreSQL query cannot hold."""

    def answer(request: HttpRequest) -> HttpResponseBase:
        if "\0" not in request.path and "%00" not in request.META.get("QUERY_STRING", ""):
            return respond(request)
        problem = Problem(code=Code.INVALID, reason="An address cannot hold a null character.")
        if request.path.startswith("/api/"):
            return JsonResponse(problem.model_dump(), status=400)
        return bad_request(request, ValueError(problem.reason))

    return answer
