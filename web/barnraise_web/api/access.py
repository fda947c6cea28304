"""This module finds out who is calling. The API takes bearer tokens only, never cookies."""

from typing import Any

from django.contrib.auth.models import AnonymousUser
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import Device, Token, User
from barnraise_web.accounts.tokens import is_api_token, require_bearer, require_scope
from barnraise_web.projects.selectors import Visitor


class BearerAuthentication(BaseAuthentication):
    """Only an API token sets `request.user`, so a stolen device token cannot act as its owner.

    A view can have a `find_device`, which reads what the view needs along with the device.
    """

    def authenticate(self, request: Request) -> tuple[Visitor, Device | Token] | None:
        if "Authorization" not in request.headers:
            return None
        own = getattr(request.parser_context["view"], "find_device", None)
        bearer = require_bearer(request.headers["Authorization"], *filter(None, [own]))
        return (bearer.owner if is_api_token(bearer) else AnonymousUser()), bearer


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


def bearer(request: Request) -> Device | Token:
    if isinstance(request.auth, Device | Token):
        return request.auth
    raise RefusedError(
        Code.UNAUTHENTICATED,
        "This needs a token. Run `barnraise login URL` or `barnraise link URL`.",
    )


def person(request: Request, scope: Token.Scope | None = None) -> User:
    """Return the account behind the request's API token, or refuse the request.

    Unless a scope is given, a safe method needs the scope read, and any other needs write.
    """
    token = bearer(request)
    if not (isinstance(token, Token) and is_api_token(token)):
        raise RefusedError(Code.FORBIDDEN, "This needs an API token. Run `barnraise login URL`.")
    usual = Token.Scope.READ if request.method in SAFE_METHODS else Token.Scope.WRITE
    require_scope(token, scope or usual)
    return token.owner


def volunteer(request: Request) -> User:
    """Return the account behind the request's API token or agent's token."""
    return agent(request).owner if isinstance(request.auth, Device) else person(request)


def agent(request: Request) -> Device:
    """Return the calling device, or refuse the request if that is a tab.

    A tab's token sits in a page, and anyone can get one, so it is good only for doing work.
    """
    if (caller := device(request)).browser:
        raise RefusedError(
            Code.FORBIDDEN, "A tab's token cannot do this. Run `barnraise link URL`."
        )
    return caller


def device(request: Request) -> Device:
    if isinstance(caller := bearer(request), Device):
        return caller
    raise RefusedError(Code.FORBIDDEN, "This needs a device's token. Run `barnraise link URL`.")
