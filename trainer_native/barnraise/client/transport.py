"""This module speaks HTTP to one site.

It sends and receives messages, checks blobs by their hash, and raises two kinds of error: the site
refused, or it could not be reached.
"""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import httpx
from pydantic import BaseModel, ValidationError

from barnraise.client.addresses import reaching, site_url
from barnraise.client.overload import OverloadedError
from barnraise.client.storage import Storage
from barnraise.protocol.errors import (
    BEGUN_HEADER,
    BarnraiseError,
    Code,
    RefusedError,
    UnreachableError,
)
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.messages import Blob, Message, Problem
from barnraise.protocol.resources import Item, Page

Answer = TypeVar("Answer", bound=BaseModel)
_Method = TypeVar("_Method", bound=Callable[..., Any])

Pacer = Callable[[int], None]
"""A pacer is told of each few bytes of a transfer. It may wait, or raise to end the transfer."""

PATIENCE_SECONDS = 60.0
"""A request waits this long for the next byte.

A connection that died when the machine slept or changed its address never sends one.
"""
_CHUNK_BYTES = 16_384
_MAX_ANSWER_BYTES = 64_000_000
_BUSY = (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.SERVICE_UNAVAILABLE)
_Body = TypeVar("_Body", bound=Message)


def _unpaced(count: int) -> None:
    pass


def paced(content: bytes | Path, pacer: Pacer) -> Iterator[bytes]:
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        while chunk := file.read(_CHUNK_BYTES):
            pacer(len(chunk))
            yield chunk


def _waiting_out_overload(method: _Method) -> _Method:
    @wraps(method)
    def call(site: "Transport", /, *given: Any, **named: Any) -> Any:
        left_seconds = site.overload_seconds
        while True:
            try:
                return method(site, *given, **named)
            except OverloadedError as error:
                if error.maybe_done or (left_seconds := left_seconds - error.seconds) < 0:
                    raise
                time.sleep(error.seconds)

    return cast(_Method, call)


class Transport:
    def __init__(self, url: str, token: str | None = None, overload_seconds: float = 0) -> None:
        """A request waits as long as an overloaded site asks, up to `overload_seconds` in all."""
        self.url, self.overload_seconds = site_url(url), overload_seconds
        self.storage = Storage(self.url)
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise BarnraiseError("That is not a token. Copy it again: it starts with brn_.")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            self._http = httpx.Client(
                base_url=f"{self.url}/api/v1/",
                # Nothing that the site sends may expand here.
                headers=self.headers | {"Accept-Encoding": "identity"},
                timeout=httpx.Timeout(PATIENCE_SECONDS, connect=10),
                **reaching(self.url),
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            raise BarnraiseError(
                "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. "
                "Give one that starts with http:// or https://."
            ) from None

    def close(self) -> None:
        self._http.close()
        self.storage.close()

    @_waiting_out_overload
    def get(self, path: str, answer: type[Answer], **query: Any) -> Answer:
        return self._call("GET", path, answer, params=query)

    @_waiting_out_overload
    def post(self, path: str, answer: type[Answer], body: BaseModel | None = None) -> Answer:
        json = body.model_dump(mode="json", exclude_none=True) if body else None
        return self._call("POST", path, answer, json=json)

    @_waiting_out_overload
    def put(
        self,
        path: str,
        answer: type[Answer],
        content: bytes | Path,
        pacer: Pacer = _unpaced,
        **query: Any,
    ) -> Answer:
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        chunks, length = paced(content, pacer), {"Content-Length": str(size)}
        return self._call("PUT", path, answer, params=query, content=chunks, headers=length)

    @_waiting_out_overload
    def patch(self, path: str, answer: type[Answer], body: BaseModel) -> Answer:
        json = body.model_dump(mode="json", exclude_none=True)
        return self._call("PATCH", path, answer, json=json)

    @_waiting_out_overload
    def delete(self, path: str, answer: type[Answer]) -> Answer:
        return self._call("DELETE", path, answer)

    @_waiting_out_overload
    def send_file(
        self, method: str, path: str, answer: type[Answer], file: Path, **query: Any
    ) -> Answer:
        with file.open("rb") as content:
            return self._call(method, path, answer, params=query, content=content)

    def get_all(self, path: str, page: type[Page[Item]], **query: Any) -> Iterator[Item]:
        offset: int | None = 0
        while offset is not None:
            part = self.get(path, page, offset=offset, limit=1_000, **query)
            yield from part.items
            offset = part.next

    @_waiting_out_overload
    def save(self, path: str, target: Path, **query: Any) -> None:
        with self._exchange("GET", path, params=query) as response, target.open("wb") as file:
            file.writelines(response.iter_raw())

    @_waiting_out_overload
    def download(
        self, run: int, blob: Blob, target: Path, pacer: Pacer = _unpaced, link: str | None = None
    ) -> None:
        """Download a blob to `target`, which appears only when it is whole and its hash is right.

        What a failure of the network leaves in `target`.part is not fetched again. `link` is a
        signed address in storage, which is tried before the site is asked.
        """
        draft = target.with_name(f"{target.name}.part")
        if link and self.storage.is_worth_trying and not draft.exists():
            self.storage.get(link, blob.hash, {}, partial(_keep, draft, blob.size, pacer))
        held = draft.stat().st_size if draft.exists() else 0
        # The part may be of another blob of that name, which only the hash can tell.
        for start in [held, 0] if 0 < held <= blob.size else [0]:
            if start < blob.size or not start:
                self._receive(run, blob, draft, start, pacer)
            if blob_of(draft).hash == blob.hash:
                draft.replace(target)
                return
            draft.unlink()
        self.storage.shun()  # In case it is to blame.
        raise UnreachableError(f"A download from {self.url} came damaged. Try again.")

    def _receive(self, run: int, blob: Blob, draft: Path, start: int, pacer: Pacer) -> None:
        route, direct = f"runs/{run}/blobs/{blob.hash}/", self.storage.is_worth_trying
        headers = {"Range": f"bytes={start}-"} if start else {}
        keep = partial(_keep, draft, blob.size, pacer)
        query = {"direct": 1} if direct else None
        with self._exchange("GET", route, direct, headers=headers, params=query) as response:
            if response.is_success:
                keep(response)
                return
            url = response.headers.get("Location", "")
            self._body(response)  # Or the connection could not be used again.
        if not start:
            draft.write_bytes(b"")
        fetched = self.storage.get(url, blob.hash, headers, keep)
        if not fetched and (held := draft.stat().st_size) < blob.size:
            self._receive(run, blob, draft, held, pacer)  # Through the site, this time.

    def _call(self, method: str, path: str, answer: type[Answer], **options: Any) -> Answer:
        with self._exchange(method, path, **options) as response:
            try:
                return answer.model_validate_json(self._body(response))
            except ValidationError:
                raise self._stranger(response) from None

    def _body(self, response: httpx.Response) -> bytearray:
        body = bytearray()
        for chunk in response.iter_raw():
            body += chunk
            if len(body) > _MAX_ANSWER_BYTES:
                raise self._stranger(response)
        return body

    @contextmanager
    def _exchange(
        self, method: str, path: str, may_redirect: bool = False, **options: Any
    ) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                redirected = response.status_code == httpx.codes.TEMPORARY_REDIRECT
                if not (response.is_success or (redirected and may_redirect)):
                    raise self._failure(response)
                yield response
        except httpx.HTTPError as error:
            raise UnreachableError(
                f"Cannot reach {self.url}: {str(error).rstrip('.') or type(error).__name__}. "
                + _advice_for(error)
            ) from None

    def _failure(self, response: httpx.Response) -> BarnraiseError:
        try:
            problem = Problem.model_validate_json(self._body(response))
        except ValidationError:
            problem = None
        retry_after = response.headers.get("Retry-After", "")
        if problem and problem.code == Code.OVERLOADED:
            # Only a POST can do harm when it is repeated, as by starting a second run.
            maybe_done = response.request.method == "POST" and BEGUN_HEADER in response.headers
            return OverloadedError(problem.reason, retry_after, maybe_done)
        if not problem and retry_after and response.status_code in _BUSY:  # A proxy's word.
            return OverloadedError(f"{self.url} is busy. Try again later.", retry_after)
        if response.is_server_error:
            return UnreachableError(
                f"{self.url} failed with status {response.status_code}. Try again later."
            )
        if not problem:
            return self._stranger(response)
        # The site's advice names commands, and only we know by which address we reach it.
        return RefusedError(problem.code, problem.reason.replace(" URL`", f" {self.url}`"))

    def _stranger(self, response: httpx.Response) -> UnreachableError:
        moved = response.headers.get("Location")
        return UnreachableError(
            f"{self.url} does not answer as a Barnraise site does (status {response.status_code}"
            f"{f', pointing to {moved}' if moved else ''}). Check the address."
        )


def _advice_for(error: httpx.HTTPError) -> str:
    """Return advice for a failed connection, judged by the error's text.

    For a bad certificate, httpx passes on only OpenSSL's words.
    """
    words = str(error)
    if "CERTIFICATE" not in words:
        return "Check the address, and that the site is running."
    if "expired" in words or "not yet valid" in words:
        return "Check the address, and this machine's clock."
    if "mismatch" in words:
        return "Check the address: the site's certificate is for another name."
    return (
        "Check the address. If the site has a private certificate authority, "
        "set SSL_CERT_FILE to a file that has its certificate."
    )


def _keep(draft: Path, size: int, pacer: Pacer, response: httpx.Response) -> None:
    resumed = response.status_code == httpx.codes.PARTIAL_CONTENT
    with draft.open("ab" if resumed else "wb") as file:
        for chunk in response.iter_raw():
            if file.tell() + len(chunk) > size:
                break
            file.write(chunk)
            pacer(len(chunk))


def checked(message: type[_Body], **fields: object) -> _Body:
    """Check a script's arguments, and return them as the body of a request."""
    try:
        return message.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise RefusedError(Code.INVALID, f"{problem['loc'][0]}: {problem['msg']}.") from None
