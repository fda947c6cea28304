"""This module gives each kind of refusal its HTTP status, for pages and the API alike."""

from http import HTTPStatus

from barnraise.protocol.errors import Code, RefusedError

_STATUSES: dict[str, HTTPStatus] = {
    Code.UNAUTHENTICATED: HTTPStatus.UNAUTHORIZED,
    Code.UNCONFIRMED: HTTPStatus.UNAUTHORIZED,
    Code.FORBIDDEN: HTTPStatus.FORBIDDEN,
    Code.BANNED: HTTPStatus.FORBIDDEN,
    Code.NOT_APPROVED: HTTPStatus.FORBIDDEN,
    Code.NOT_YOUR_LEASE: HTTPStatus.FORBIDDEN,
    Code.NO_CREDIT: HTTPStatus.PAYMENT_REQUIRED,
    Code.NOT_FOUND: HTTPStatus.NOT_FOUND,
    Code.WRONG_STATE: HTTPStatus.CONFLICT,
    Code.NOT_READY: HTTPStatus.CONFLICT,
    Code.DUPLICATE: HTTPStatus.CONFLICT,
    Code.EXPIRED: HTTPStatus.GONE,
    Code.TOO_LARGE: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    Code.LENGTH_REQUIRED: HTTPStatus.LENGTH_REQUIRED,
    Code.RATE_LIMITED: HTTPStatus.TOO_MANY_REQUESTS,
    Code.OVERLOADED: HTTPStatus.SERVICE_UNAVAILABLE,
}


def status_for(refusal: RefusedError) -> int:
    return int(_STATUSES.get(refusal.code, HTTPStatus.BAD_REQUEST))
