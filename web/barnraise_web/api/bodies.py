"""This module turns requests into messages and messages into answers, and gives their schema."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel, Field, ValidationError
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.response import Response

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Message, Problem
from barnraise.protocol.resources import Item
from barnraise_web.infra.blobs import Readable

Parsed = TypeVar("Parsed", bound=BaseModel)
View = TypeVar("View", bound=Callable[..., Any])

BYTES = "application/octet-stream"


class Window(Message):
    offset: int = Field(0, ge=0, le=2**31)
    limit: int = Field(100, ge=1, le=1_000)


def described(
    name: str,
    answer: type[BaseModel] | str,
    body: type[BaseModel] | str | None = None,
    query: type[BaseModel] | None = None,
    status: int = 200,
) -> Callable[[View], View]:
    """Return a decorator that describes a route in the OpenAPI schema.

    A string as `answer` or `body` stands for raw bytes of that media type.
    """
    fields = query.model_json_schema() if query else {"properties": {}}
    success: dict[Any, Any] = (
        {(status, answer): OpenApiTypes.BINARY} if isinstance(answer, str) else {status: answer}
    )
    return extend_schema(
        operation_id=name,
        request={body: OpenApiTypes.BINARY} if isinstance(body, str) else body,
        parameters=[
            OpenApiParameter(key, schema, required=key in fields.get("required", ()))
            for key, schema in fields["properties"].items()
        ],
        responses=success | {"4XX": Problem},
    )


def json_of(request: Request) -> object:
    try:
        return request.data
    except RecursionError:
        raise RefusedError(Code.INVALID, "The JSON is nested too deeply.") from None


def body_as(message: type[Parsed], request: Request) -> Parsed:
    return _parse(message, json_of(request))


def query_as(message: type[Parsed], request: Request) -> Parsed:
    return _parse(message, request.query_params.dict())


def content_of(request: Request) -> tuple[Readable, int]:
    """Return the request's raw body, to be read in pieces, and its size."""
    return request._request, int(request.headers.get("Content-Length") or 0)


def answer(message: BaseModel, status: int = 200) -> Response:
    return Response(message.model_dump(mode="json"), status)


def answer_page(request: Request, read: Callable[[int, int], Sequence[Item]]) -> Response:
    """Answer with the page of items that the request's offset and limit ask for.

    `read` returns the items from one index up to another.
    """
    window = query_as(Window, request)
    end = window.offset + window.limit
    items = read(window.offset, end + 1)
    page = {
        "items": [item.model_dump(mode="json") for item in items[: window.limit]],
        "next": end if len(items) > window.limit else None,
    }
    return Response(page)


def _parse(message: type[Parsed], data: object) -> Parsed:
    try:
        return message.model_validate(data)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}."
            for problem in error.errors()[:10]
        )
        raise RefusedError(Code.INVALID, " ".join(problems)) from None


class FirstRenderer(DefaultContentNegotiation):
    """Each route has one form of answer, whatever the caller says that it accepts."""

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type
