"""This module reads values from the query string, in which anything can arrive."""

from typing import Any

from django.core.paginator import Page, Paginator
from django.http import HttpRequest

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.wording import legible

MAX_QUERY_LENGTH = 200
_MAX_DIGITS = 15


def text_in(request: HttpRequest, key: str) -> str:
    return " ".join(legible(request.GET.get(key, "")[:MAX_QUERY_LENGTH]).split())


def number_in(request: HttpRequest, key: str) -> int | None:
    if not (text := text_in(request, key)):
        return None
    if text.isdecimal() and len(text) <= _MAX_DIGITS:
        return int(text)
    raise RefusedError(Code.INVALID, f"The {key} in the address must be a whole number.")


def page_of(request: HttpRequest, items: Any, size: int) -> "Page[Any]":
    """Return the page of items that was asked for, or the nearest that exists."""
    return Paginator(items, size).get_page(text_in(request, "page"))
