"""This module tells an operator when the site does not trust their proxy."""

from django.conf import settings
from django.http import HttpRequest, HttpResponseBadRequest, HttpResponseBase

from barnraise_web.infra.content_policy import Handler


def middleware(respond: Handler) -> Handler:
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
