"""This module refuses addresses with a null character, which a PostgreSQL query cannot hold."""

from django.http import HttpRequest, HttpResponseBase, JsonResponse
from django.views.defaults import bad_request

from barnraise.protocol.errors import Code
from barnraise.protocol.messages import Problem
from barnraise_web.infra.content_policy import Handler


def middleware(respond: Handler) -> Handler:
    def answer(request: HttpRequest) -> HttpResponseBase:
        if "\0" not in request.path and "%00" not in request.META.get("QUERY_STRING", ""):
            return respond(request)
        problem = Problem(code=Code.INVALID, reason="An address cannot hold a null character.")
        if request.path.startswith("/api/"):
            return JsonResponse(problem.model_dump(), status=400)
        return bad_request(request, ValueError(problem.reason))

    return answer
