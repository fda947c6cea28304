"""This module gets the list of a published folder's files, and places them on this machine."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from barnraise.client.transport import Transport
from barnraise.data.refusals import refuse
from barnraise.data.routes import ROUTES, Routes
from barnraise.protocol.errors import BarnraiseError, Code, RefusedError
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.manifest import (
    CARD,
    MANIFEST,
    STATEMENT,
    Manifest,
)
from barnraise.protocol.progress import Meter, report
from barnraise.protocol.resources import FileInfo, ModelFiles, Page, VersionInfo

_NAME = re.compile(r"(adapter/)?\w[\w.-]{0,99}")
_MERGING_SECONDS = 3_600
_MAX_MANIFEST_BYTES = 10_000_000


def model_files(site: Transport, run: int, version: int | None) -> ModelFiles:
    """Return the list of a checkpoint's files, waiting while the site merges it into its base."""
    deadline = time.monotonic() + _MERGING_SECONDS
    while True:
        try:
            which = {} if version is None else {"version": version}
            return site.get(f"runs/{run:d}/model/", ModelFiles, **which)
        except RefusedError as refusal:
            if refusal.code != Code.NOT_READY or time.monotonic() > deadline:
                raise
        if version is None:  # A running run's newest could keep moving on.
            history = site.get_all(f"runs/{run:d}/versions/", Page[VersionInfo])
            version = max(each.number for each in history if each.checkpoint)
        report(f"Waiting for the site to make the files of version {version}")
        time.sleep(1)


def place_in(folder: Path, name: str) -> Path:
    (path := file_in(folder, name)).parent.mkdir(parents=True, exist_ok=True)
    return path


def fetch_into(folder: Path, site: Transport, run: int, file: FileInfo) -> None:
    """Download a file into the folder, unless it is there already."""
    target = place_in(folder, file.name)
    if not target.is_file() or blob_of(target).hash != file.hash:
        draft = target.with_name(f"{target.name}.part")
        held = draft.stat().st_size if draft.exists() else 0
        site.download(run, file, target, Meter(f"Downloading {file.name}", file.size, held).add)


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        place_in(folder, name).write_bytes(text.encode())


def clear_earlier_model(folder: Path, kept: Iterable[str]) -> None:
    """Remove the files of an earlier download, but for those that this one names too."""
    earlier: set[str] = set()
    with suppress(BarnraiseError):
        earlier |= {*read_manifest(folder).files, CARD, MANIFEST, STATEMENT}
    with suppress(OSError, ValidationError):
        earlier |= {*Routes.model_validate_json((folder / ROUTES).read_bytes()).files, ROUTES}
    with suppress(BarnraiseError):
        for name in earlier.difference(kept):
            file_in(folder, name).unlink(missing_ok=True)
    with suppress(OSError):  # Only if that has left it empty.
        (folder / "adapter").rmdir()


def read_manifest(folder: Path) -> Manifest:
    if not (path := folder / MANIFEST).is_file():
        if (folder / ROUTES).is_file():
            refuse(f"{folder} has no {MANIFEST}. Export it again.")
        refuse(f"{folder} has no {MANIFEST}. Give a folder that came from a Barnraise site.")
    try:
        with path.open("rb") as file:
            return Manifest.model_validate_json(file.read(_MAX_MANIFEST_BYTES))
    except ValidationError:
        refuse(f"{path} is damaged. Download the model again.")


def file_in(folder: Path, name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise BarnraiseError(f"The model names a file {name!r}, which is not allowed.")
    return folder / name
