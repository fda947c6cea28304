"""This module answers the requests that the site cannot serve now, but will be able to later."""

import sys
from http import HTTPStatus

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views import defaults

from barnraise.protocol.errors import BEGUN_HEADER, Code
from barnraise.protocol.messages import Problem
from barnraise_web.infra import outages

_PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Busy · Barnraise</title>
<h1>Please try again</h1>
<p>{reason}</p>
</html>
"""


def overloaded(path: str, cause: str, detail: object = "", begun: bool = False) -> HttpResponse:
    """Return a 503 response, without using the database, the cache or a template.

    `begun` tells the client that its request may have had effects.
    """
    outages.note(f"The site is turning requests away: {cause}", detail)
    seconds = outages.retry_seconds()
    reason = f"The site cannot answer now: {cause}. Try again in {seconds} s."
    response = (
        JsonResponse(Problem(code=Code.OVERLOADED, reason=reason).model_dump())
        if path.startswith("/api/")
        else HttpResponse(_PAGE.format(reason=reason))
    )
    response.status_code = HTTPStatus.SERVICE_UNAVAILABLE
    response["Retry-After"] = seconds
    if begun:
        response[BEGUN_HEADER] = "true"
    response["Cache-Control"] = "no-store"
    response["X-Content-Type-Options"] = "nosniff"
    # Or Django would log an error for each one.
    response._has_been_logged = True  # type: ignore[attr-defined]
    return response


def server_error(request: HttpRequest) -> HttpResponse:
    """Answer as Django's `handler500`. An outage is no bug, and is not logged as one."""
    if (error := sys.exc_info()[1]) and (cause := outages.outage_behind(error)):
        return overloaded(request.path, cause, error, begun=True)
    return defaults.server_error(request)
