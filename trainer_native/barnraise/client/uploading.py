"""This module sends a file in pieces, so that nothing is sent twice."""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from barnraise.client.transport import Transport
from barnraise.data.zipping import zip_folder
from barnraise.protocol.devices import Staged
from barnraise.protocol.errors import BarnraiseError, UnreachableError
from barnraise.protocol.files import NewUpload, UploadInfo
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.progress import report
from barnraise.protocol.resources import FileInfo

Progress = Callable[[int, int], None]
State = TypeVar("State", UploadInfo, Staged)

PIECE_BYTES = 4 * 1024 * 1024
OUTAGE_SECONDS = 600
FIRST_RETRY_SECONDS = 0.5
_LAST_RETRY_SECONDS = 15
_MAX_SETBACKS = 3


class LostPiecesError(UnreachableError):
    """The site keeps answering that it has no more of an upload than it had before."""


def send_pieces(site: Transport, state: State, size: int, send: Callable[[State], State]) -> State:
    """Send pieces until the site has all `size` bytes, and return its last answer.

    Each answer says how much the site has, and `send` sends the piece that starts there.
    """
    setbacks = 0
    while (offset := state.received) < size:
        if setbacks > _MAX_SETBACKS:
            raise LostPiecesError(f"{site.url} keeps losing parts of an upload.")
        state = send(state)
        setbacks += state.received <= offset
    return state


def upload(
    site: Transport, project_path: str, path: Path, on_progress: Progress | None = None
) -> FileInfo:
    """Upload a file, and return it as the project has it, perhaps under another name.

    A folder goes as FOLDER.zip. `on_progress` gets the bytes that the site has, and their total.
    """
    route = f"projects/{project_path}/uploads/"

    def tell(sent: int, total: int) -> None:
        report(f"Uploading {path.name}", sent / max(total, 1))
        if on_progress:
            on_progress(sent, total)

    report(f"Getting {path.name} ready to upload")
    try:
        if not path.is_dir():
            return _send(site, route, path, path.name, tell)
        with tempfile.TemporaryDirectory() as scratch:
            zip_folder(path, archive := Path(scratch) / "folder.zip")
            # Not `resolve`, by which a link would take the name of what it points to.
            name = Path(os.path.normpath(path.absolute())).name
            return _send(site, route, archive, f"{name}.zip", tell)
    except OSError as error:
        raise BarnraiseError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _send(site: Transport, route: str, path: Path, name: str, tell: Progress) -> FileInfo:
    digest, name = blob_of(path).hash, name.encode(errors="replace").decode()
    new = NewUpload(name=name, size=path.stat().st_size, key=digest, hash=digest)
    state = site.post(route, UploadInfo, new)  # A site that was never reached is not waited for.
    state = send_pieces(site, state, new.size, partial(_advance, site, route, path, new, tell))
    if not state.file or state.file.hash != digest:
        raise UnreachableError(f"{name} reached {site.url} damaged. Try again.")
    tell(new.size, new.size)
    return state.file


def _advance(
    site: Transport, route: str, path: Path, new: NewUpload, tell: Progress, state: UploadInfo
) -> UploadInfo:
    """Send the next piece, and retry for up to `OUTAGE_SECONDS` while the site is unreachable."""
    tell(state.received, new.size)
    deadline, pause = time.monotonic() + OUTAGE_SECONDS, FIRST_RETRY_SECONDS
    in_doubt = False
    while True:
        try:
            if in_doubt and (state := site.post(route, UploadInfo, new)).file:
                return state
            piece = _read_piece(path, state.received, new.size)
            return site.put(f"{route}{state.id}/", UploadInfo, piece, offset=state.received)
        except UnreachableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(pause)
            in_doubt, pause = True, min(2 * pause, _LAST_RETRY_SECONDS)


def _read_piece(path: Path, offset: int, size: int) -> bytes:
    if path.stat().st_size != size:
        raise BarnraiseError(f"{path} changed while it was being sent. Send it again.")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(PIECE_BYTES)
