"""The answer of a site that cannot serve a request now, and will be able to later."""

from http import HTTPStatus

from django.http import HttpResponse, JsonResponse

from barnraise.protocol.errors import Code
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


def overloaded(path: str, cause: str, detail: object = "") -> HttpResponse:
    """It needs no database, cache or template."""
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
    response["Cache-Control"] = "no-store"
    response["X-Content-Type-Options"] = "nosniff"
    # Or Django would log an error for each one.
    response._has_been_logged = True  # type: ignore[attr-defined]
    return response
