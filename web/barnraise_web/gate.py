"""Limits on request bodies. They stand in front of Django, which reads a whole body first."""

from typing import Any

from channels.db import database_sync_to_async
from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest, parse_cookie
from django.urls import Resolver404, ResolverMatch, resolve

from barnraise.protocol.devices import MAX_STAGED_BYTES
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.files import MAX_PIECE_BYTES
from barnraise.protocol.wording import short_bytes
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.tokens import is_api_token, require_bearer
from barnraise_web.api.problems import problem_response
from barnraise_web.infra.statuses import status_for
from barnraise_web.live.origins import header
from barnraise_web.projects.quotas import require_room
from barnraise_web.projects.selectors import (
    Visitor,
    get_project,
    require_may_add,
)
from barnraise_web.runs.selectors.access import get_run
from barnraise_web.runs.services.questions import MAX_PICTURE_BYTES
from barnraise_web.runs.services.updates import own_lease
from barnraise_web.trust.services.errands import own_errand

MAX_BODY_BYTES = 1_000_000


class BodyGate:
    """A body past the common limit needs a route, and a sender, with a right to it."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            if header(scope, b"transfer-encoding"):
                raise RefusedError(Code.LENGTH_REQUIRED, "Send a Content-Length, not chunks.")
            # The server holds a body to its stated length.
            if (size := int(header(scope, b"content-length") or 0)) > MAX_BODY_BYTES:
                await _admit(scope, size)
        except RefusedError as refusal:
            await _refuse(scope, send, refusal)
        else:
            await self.inner(scope, receive, send)


@database_sync_to_async
def _admit(scope: Any, size: int) -> None:
    if size > (limit := _limit_for(scope, size)):
        raise RefusedError(
            Code.TOO_LARGE,
            f"The request has {short_bytes(size)}, and the limit here is {short_bytes(limit)}.",
        )


def _limit_for(scope: Any, size: int) -> int:
    try:
        route = resolve(scope["path"])
    except Resolver404:
        return MAX_BODY_BYTES
    if route.view_name == "pages:model":
        return MAX_PICTURE_BYTES if _takes_pictures(_signed_in(scope), route) else MAX_BODY_BYTES
    if route.view_name in ("pages:upload", "pages:piece"):
        return _upload_limit(_signed_in(scope), route, size)
    if route.view_name in ("api:upload", "api:piece", "api:update", "api:replay", "api:staged"):
        bearer = require_bearer(header(scope, b"authorization"))
        if route.view_name == "api:staged" and isinstance(bearer, Device):
            return MAX_STAGED_BYTES
        if route.view_name == "api:update" and isinstance(bearer, Device):
            return own_lease(bearer, route.kwargs["lease_id"]).run.max_update_bytes
        if route.view_name == "api:replay" and isinstance(bearer, Device):
            return own_errand(bearer, route.kwargs["errand_id"]).run.max_update_bytes
        if route.view_name in ("api:upload", "api:piece") and is_api_token(bearer):
            return _upload_limit(bearer.owner, route, size)
    return MAX_BODY_BYTES


def _takes_pictures(visitor: Visitor, route: ResolverMatch) -> bool:
    run = get_run(visitor, route.kwargs["run_id"])
    return bool(run.head_id and run.plan.blueprint.classifies)


def _upload_limit(visitor: Visitor, route: ResolverMatch, size: int) -> int:
    project = get_project(visitor, route.kwargs["owner"], route.kwargs["slug"])
    require_may_add(visitor, project)
    if route.url_name == "piece":  # One that is sent again takes no room.
        return MAX_PIECE_BYTES
    limit: int = settings.MAX_UPLOAD_BYTES
    if size <= limit:
        require_room(project, size)
    return limit


def _signed_in(scope: Any) -> Visitor:
    request = HttpRequest()
    cookies = parse_cookie(header(scope, b"cookie"))
    request.session = SessionStore(cookies.get(settings.SESSION_COOKIE_NAME))
    return get_user(request)


async def _refuse(scope: Any, send: Any, refusal: RefusedError) -> None:
    if scope["path"].startswith("/api/"):
        kind, body = b"application/json", problem_response(refusal).content
    else:
        kind, body = b"text/plain; charset=utf-8", refusal.reason.encode()
    headers = [(b"content-type", kind), (b"x-content-type-options", b"nosniff")]
    await send({"type": "http.response.start", "status": status_for(refusal), "headers": headers})
    await send({"type": "http.response.body", "body": body})
