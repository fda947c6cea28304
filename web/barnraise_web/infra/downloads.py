"""This module makes responses that stream, and that a client can resume."""

import hashlib
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Self

from asgiref.sync import sync_to_async
from django.core.cache import cache
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.utils.http import content_disposition_header
from redis import RedisError

from barnraise.protocol.messages import Blob
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import DamagedBlobError, Store

_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")
_SUSPICION_SECONDS = 3_600
_BETWEEN_CHECKS_SECONDS = 600


@dataclass(frozen=True)
class Content:
    tag: str
    """The tag changes whenever the content's bytes do."""
    size: int
    read_from: Callable[[int], AsyncIterator[bytes]]
    store: Store | None = None
    """The download counts as this store's outgoing traffic."""
    is_blob: bool = False

    @classmethod
    def of_blob(cls, store: Store, blob: Blob) -> Self:
        return cls(blob.hash, blob.size, partial(_checked, store, blob.hash), store, is_blob=True)

    @classmethod
    def of_bytes(cls, content: bytes) -> Self:
        async def read_from(start: int) -> AsyncIterator[bytes]:
            yield content[start:]

        return cls(hashlib.sha256(content).hexdigest(), len(content), read_from)


def download(
    request: HttpRequest,
    content: Content,
    name: str = "",
    kind: str = "application/octet-stream",
    direct: bool = False,
) -> HttpResponseBase:
    """Return a response that sends the content, or the one range of it that the request names.

    With `direct`, the client is redirected to storage, if storage allows that. The response's
    `egress` holds the store's name, and how many of its bytes are asked for.
    """
    headers = {
        "ETag": f'"{content.tag}"',
        "Accept-Ranges": "bytes",
        "Cache-Control": "private, no-cache",
    }
    if name:
        headers["Content-Disposition"] = content_disposition_header(True, name) or ""
    start, end, status = 0, content.size, HTTPStatus.OK
    unchanged = request.headers.get("If-Range", headers["ETag"]) == headers["ETag"]
    resumable = unchanged and "Range" in request.headers and not _was_damaged(content)
    if resumable and (span := _span(request.headers.get("Range", ""), content.size)):
        (start, end), status = span, HTTPStatus.PARTIAL_CONTENT
        if start >= end:
            headers["Content-Range"] = f"bytes */{content.size}"
            return HttpResponse(status=HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, headers=headers)
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{content.size}"
    headers["Content-Length"] = str(end - start)
    count = 0 if request.method == "HEAD" else end - start
    if content.store and content.is_blob and count == content.size:
        _check_if_asked_again(request, content.store, content.tag)
    # Storage has other ETags, so it could not judge an If-Range.
    may_redirect = direct and count and "If-Range" not in request.headers
    response = _redirect(content) if may_redirect else None
    if response is None:
        body = _first(content, start, count)
        response = StreamingHttpResponse(body, kind, status=status, headers=headers)
    if content.store:
        response.egress = (content.store.name, count)  # type: ignore[attr-defined]
    return response


async def _checked(store: Store, blob_hash: str, start: int) -> AsyncIterator[bytes]:
    """Stream a blob, and break off before its end if it is read whole and its hash is wrong.

    The site checks because not every client does.
    """
    digest, held = hashlib.sha256(), b""
    async for chunk in store.stream(blob_hash, start):
        if held:
            yield held
        held = chunk
        if not start:
            digest.update(chunk)
    if not start and digest.hexdigest() != blob_hash:
        await cache.aset(f"damaged:{store.key(blob_hash)}", True, _SUSPICION_SECONDS)
        await sync_to_async(jobs.order_repair)(store.name, blob_hash)
        raise DamagedBlobError(store.key(blob_hash))
    yield held


def _was_damaged(content: Content) -> bool:
    """Return whether the blob was recently found damaged.

    If so, the part that a client already has may be wrong, and the client must begin again.
    """
    with suppress(RedisError):
        return bool(content.store and cache.get(f"damaged:{content.store.key(content.tag)}"))
    return False


def _check_if_asked_again(request: HttpRequest, store: Store, blob_hash: str) -> None:
    """Have a blob checked if the same client asks for all of it again.

    Storage sends what it has unchecked, so that client may have got damaged bytes the first time.
    """
    client = request.headers.get("Authorization") or request.META.get("REMOTE_ADDR")
    asked = hashlib.sha256(f"{client} {store.key(blob_hash)}".encode()).hexdigest()
    with suppress(RedisError):
        is_again = not cache.add(f"asked:{asked}", True, _SUSPICION_SECONDS)
        if is_again and cache.add(f"checked:{store.key(blob_hash)}", True, _BETWEEN_CHECKS_SECONDS):
            jobs.order_repair(store.name, blob_hash)


def _redirect(content: Content) -> HttpResponseBase | None:
    if content.store and content.is_blob and (url := content.store.signed_url(content.tag)):
        headers = {"Location": url, "Cache-Control": "private, no-store"}
        return HttpResponse(status=HTTPStatus.TEMPORARY_REDIRECT, headers=headers)
    return None


def _span(header: str, size: int) -> tuple[int, int] | None:
    """Return the start and the exclusive end of the bytes that a Range header asks for.

    Return None for a header that makes no sense, which the standard says to ignore.
    """
    first, last = match.groups() if (match := _RANGE.fullmatch(header)) else ("", "")
    if not first:
        return (max(size - int(last), 0), size) if last else None
    if last and int(last) < int(first):
        return None
    return int(first), min(int(last) + 1, size) if last else size


async def _first(content: Content, start: int, count: int) -> AsyncIterator[bytes]:
    if count:
        async for chunk in content.read_from(start):
            yield chunk[:count]
            if (count := count - len(chunk)) <= 0:
                return
