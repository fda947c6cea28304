"""HTTP to one site: messages in and out, blobs checked by their hash, and two kinds of error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from barnraise.client.addresses import is_loopback, site_url
from barnraise.protocol.errors import BarnraiseError, RefusedError, UnreachableError
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.messages import Blob, Problem
from barnraise.protocol.resources import Item, Page

Answer = TypeVar("Answer", bound=BaseModel)

_TIMEOUT = httpx.Timeout(60, connect=10)


class Transport:
    def __init__(self, url: str, token: str | None = None) -> None:
        self.url = site_url(url)
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise BarnraiseError("That is not a token. Copy it again: it starts with brn_.")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1/",
            headers=self.headers,
            timeout=_TIMEOUT,
            trust_env=not is_loopback(self.url),
        )

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, answer: type[Answer], **query: Any) -> Answer:
        return self._call("GET", path, answer, params=query)

    def post(self, path: str, answer: type[Answer], body: BaseModel | None = None) -> Answer:
        json = body.model_dump(mode="json", exclude_none=True) if body else None
        return self._call("POST", path, answer, json=json)

    def put(self, path: str, answer: type[Answer], content: bytes, **query: Any) -> Answer:
        return self._call("PUT", path, answer, params=query, content=content)

    def patch(self, path: str, answer: type[Answer], body: BaseModel) -> Answer:
        json = body.model_dump(mode="json", exclude_none=True)
        return self._call("PATCH", path, answer, json=json)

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

    def save(self, path: str, target: Path, **query: Any) -> None:
        with self._exchange("GET", path, params=query) as response, target.open("wb") as file:
            file.writelines(response.iter_bytes())

    def download(self, run: int, blob: Blob, target: Path) -> None:
        """`target` appears only when it is whole and its hash is right.

        What a failure of the network leaves in `target`.part is not fetched again.
        """
        draft = target.with_name(f"{target.name}.part")
        held = draft.stat().st_size if draft.exists() else 0
        # The part may be of another blob of that name, which only the hash can tell.
        for start in [held, 0] if 0 < held <= blob.size else [0]:
            if start < blob.size or not start:
                self._receive(f"runs/{run}/blobs/{blob.hash}/", draft, start, blob.size)
            if blob_of(draft).hash == blob.hash:
                draft.replace(target)
                return
            draft.unlink()
        raise UnreachableError(f"A download from {self.url} came damaged. Try again.")

    def _receive(self, route: str, draft: Path, start: int, size: int) -> None:
        headers = {"Range": f"bytes={start}-", "Accept-Encoding": "identity"} if start else {}
        with self._exchange("GET", route, headers=headers) as response:
            resumed = response.status_code == httpx.codes.PARTIAL_CONTENT
            with draft.open("ab" if resumed else "wb") as file:
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    if file.tell() > size:
                        break

    def _call(self, method: str, path: str, answer: type[Answer], **options: Any) -> Answer:
        with self._exchange(method, path, **options) as response:
            try:
                return answer.model_validate_json(response.read())
            except ValidationError:
                raise self._stranger(response) from None

    @contextmanager
    def _exchange(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._failure(response)
                yield response
        except httpx.HTTPError as error:
            raise UnreachableError(
                f"Cannot reach {self.url}: {error or type(error).__name__}. "
                "Check the address, and that the site is running."
            ) from None

    def _failure(self, response: httpx.Response) -> BarnraiseError:
        if response.is_server_error:
            return UnreachableError(
                f"{self.url} failed with status {response.status_code}. Try again later."
            )
        try:
            problem = Problem.model_validate_json(response.read())
        except ValidationError:
            return self._stranger(response)
        return RefusedError(problem.code, problem.reason)

    def _stranger(self, response: httpx.Response) -> UnreachableError:
        moved = response.headers.get("Location")
        return UnreachableError(
            f"{self.url} does not answer as a Barnraise site does (status {response.status_code}"
            f"{f', pointing to {moved}' if moved else ''}). Check the address."
        )
