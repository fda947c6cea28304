"""This module limits request bodies. It runs before Django, which reads a whole body first."""

import asyncio
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest, HttpResponse, parse_cookie
from django.urls import Resolver404, ResolverMatch, resolve

from barnraise.protocol.devices import MAX_STAGED_BYTES
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.files import MAX_PIECE_BYTES
from barnraise.protocol.stages import MAX_DOSSIER_BYTES
from barnraise.protocol.wording import bytes_apart
from barnraise_web.accounts.models import Device, Token
from barnraise_web.accounts.tokens import is_api_token, require_bearer, require_scope
from barnraise_web.api.problems import problem_response
from barnraise_web.api.sockets.origins import header
from barnraise_web.audits.services.inquiries import summoned_hand
from barnraise_web.audits.services.inspections import own_inspection
from barnraise_web.infra.admission import Admission, NoRoomError, Urgency
from barnraise_web.infra.handler import send_whole
from barnraise_web.infra.lanes import Lane
from barnraise_web.infra.overload import overloaded
from barnraise_web.infra.statuses import status_for
from barnraise_web.projects.quotas import require_room
from barnraise_web.projects.selectors import (
    Visitor,
    get_project,
    require_may_add,
)
from barnraise_web.runs.selectors.access import get_run
from barnraise_web.runs.services.leases import own_lease
from barnraise_web.runs.services.questions import MAX_PICTURE_BYTES

MAX_BODY_BYTES = 1_000_000

_FROM_PAGES = ("pages:upload", "pages:piece")
_FROM_SCRIPTS = ("api:upload", "api:piece")
_FROM_DEVICES = ("api:update", "api:replay", "api:staged", "api:dossier")
_UPLOADS = (*_FROM_PAGES, *_FROM_SCRIPTS, *_FROM_DEVICES)
_PROMPT_SECONDS = 0.5
_LANE = Lane("gate")
_LINE = Admission(8, {Urgency.USUAL: 10.0})


class BodyGate:
    """The gate refuses a body that its sender has no right to send.

    An upload of any size needs that right, and so does any body over the common limit. A device's
    small upload that is here at once is left to its view, which makes the same checks.
    """

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            if header(scope, b"transfer-encoding"):
                raise RefusedError(Code.LENGTH_REQUIRED, "Send a Content-Length, not chunks.")
            # The server holds a body to its stated length.
            if size := int(header(scope, b"content-length") or 0):
                receive = await _admit(scope, size, receive)
        except RefusedError as refusal:
            await send_whole(_refusal_for(scope["path"], refusal), send)
        except NoRoomError:
            await send_whole(overloaded(scope["path"], "too many uploads are waiting"), send)
        else:
            await self.inner(scope, receive, send)


async def _admit(scope: Any, size: int, receive: Any) -> Any:
    """Refuse the request, or return the function from which to receive its body."""
    limit = MAX_BODY_BYTES
    with suppress(Resolver404):
        route = resolve(scope["path"])
        is_here = False
        if route.view_name in _FROM_DEVICES and size <= limit:
            is_here, receive = await _read_ahead(receive)
        has_picture = size > limit and route.view_name == "pages:model"
        if (route.view_name in _UPLOADS or has_picture) and not is_here:
            async with _LINE.place():
                limit = await _LANE.run(_limit_for, scope, route, size)
    if size > limit:
        has, most = bytes_apart(size, limit)
        raise RefusedError(Code.TOO_LARGE, f"The request has {has}, and the limit here is {most}.")
    return receive


async def _read_ahead(receive: Any) -> tuple[bool, Any]:
    """Return whether the whole body came promptly, and a function that receives it afresh."""
    events: list[Any] = []

    async def receive_again() -> Any:
        return events.pop(0) if events else await receive()

    with suppress(TimeoutError):
        async with asyncio.timeout(_PROMPT_SECONDS):
            while not events or events[-1].get("more_body"):
                events.append(await receive())
        return True, receive_again
    return False, receive_again


def _limit_for(scope: Any, route: ResolverMatch, size: int) -> int:
    if route.view_name == "pages:model":
        return MAX_PICTURE_BYTES if _takes_pictures(_signed_in(scope), route) else MAX_BODY_BYTES
    if route.view_name in _FROM_PAGES:
        return _upload_limit(_signed_in(scope), route, size)
    bearer = require_bearer(header(scope, b"authorization"))
    if route.view_name in _FROM_SCRIPTS:
        if not (isinstance(bearer, Token) and is_api_token(bearer)):
            raise RefusedError(
                Code.FORBIDDEN, "This needs an API token. Run `barnraise login URL`."
            )
        require_scope(bearer, Token.Scope.WRITE)
        return _upload_limit(bearer.owner, route, size)
    if not isinstance(bearer, Device):
        raise RefusedError(Code.FORBIDDEN, "This needs a device's token. Run `barnraise link URL`.")
    if route.view_name == "api:update":
        return own_lease(bearer, route.kwargs["lease_id"]).run.max_update_bytes
    if route.view_name == "api:replay":
        return own_inspection(bearer, route.kwargs["errand_id"]).max_bytes
    if route.view_name == "api:dossier":
        summoned_hand(bearer, route.kwargs["lease_id"])
        return MAX_DOSSIER_BYTES
    return MAX_STAGED_BYTES


def _takes_pictures(visitor: Visitor, route: ResolverMatch) -> bool:
    run = get_run(visitor, route.kwargs["run_id"])
    return bool(run.head_id and run.plan.blueprint.classifies)


def _upload_limit(visitor: Visitor, route: ResolverMatch, size: int) -> int:
    project = get_project(visitor, route.kwargs["owner"], route.kwargs["slug"])
    require_may_add(visitor, project)
    if route.url_name == "piece":  # One that is sent again takes no room.
        return MAX_PIECE_BYTES
    limit: int = settings.MAX_UPLOAD_BYTES
    if MAX_BODY_BYTES < size <= limit:  # For a small one, the form says so better.
        require_room(project, size)
    return limit


def _signed_in(scope: Any) -> Visitor:
    request = HttpRequest()
    cookies = parse_cookie(header(scope, b"cookie"))
    request.session = SessionStore(cookies.get(settings.SESSION_COOKIE_NAME))
    return get_user(request)


def _refusal_for(path: str, refusal: RefusedError) -> HttpResponse:
    if path.startswith("/api/"):
        return problem_response(refusal)
    return HttpResponse(refusal.reason, "text/plain; charset=utf-8", status_for(refusal))
