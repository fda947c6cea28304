"""Every error leaves the API as a `Problem` with a fitting status."""

from typing import Any

from django.http import JsonResponse
from rest_framework import exceptions
from rest_framework.response import Response

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Problem
from barnraise_web.infra.statuses import status_for


def problem_response(refusal: RefusedError) -> JsonResponse:
    problem = Problem(code=refusal.code, reason=refusal.reason)
    return JsonResponse(problem.model_dump(), status=status_for(refusal))


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, RefusedError):
        problem, status = Problem(code=error.code, reason=error.reason), status_for(error)
    elif isinstance(error, exceptions.APIException):
        problem, status = Problem(code=Code.INVALID, reason=str(error.detail)), error.status_code
    else:
        return None
    headers = {"WWW-Authenticate": "Bearer"} if problem.code == Code.UNAUTHENTICATED else {}
    return Response(problem.model_dump(), status, headers=headers)
