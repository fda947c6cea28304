"""This module copies a run's public history to a folder.

It also does all the checks of a copy that need no tensors.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from pydantic import Field, ValidationError

from barnraise.client.logs import fetch_log
from barnraise.client.transport import Transport
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.log import BrokenLogError, Entry, SignedEntry, plan_digest, read_chain
from barnraise.protocol.messages import Blob, Count, Hash, Message
from barnraise.protocol.plan import Plan
from barnraise.protocol.progress import Meter
from barnraise.protocol.resources import Page, RunInfo, VersionInfo

INDEX, _LOG, _BLOBS = "mirror.json", "log.jsonl", "blobs"


class Index(Message):
    """An index lists what a copy holds. It is not signed, so it only says where to look."""

    format: Literal[1] = 1
    url: str
    run: Count
    name: str
    fingerprint: Hash
    version: Count
    checkpoints: list[Count]
    dropped: list[Count] = Field(description="Versions whose patches the site no longer had.")
    lacks_base: bool
    taint: str = Field(
        "", description="Of the newest version, as the site said when it was copied."
    )


@dataclass(frozen=True)
class Mirror:
    folder: Path
    index: Index
    chain: list[SignedEntry]
    entries: list[Entry]

    @property
    def plan(self) -> Plan:
        return _plan_of(self.entries)

    @property
    def files(self) -> dict[str, Blob]:
        return _files_of(self.entries)

    @property
    def checkpoints(self) -> dict[int, Path]:
        kept = set(self.index.checkpoints)
        return {e.number: self.path(e.weights) for e in self.entries if e.number in kept}

    @property
    def patches(self) -> dict[int, Path]:
        gone = set(self.index.dropped)
        return {
            e.number: self.path(e.patch) for e in self.entries if e.patch and e.number not in gone
        }

    @property
    def base(self) -> Path | None:
        base = self.plan.blueprint.base
        return self.path(base) if base and not self.index.lacks_base else None

    def path(self, blob: Blob) -> Path:
        return self.folder / _BLOBS / blob.hash

    def check_blobs(self) -> None:
        paths = {*self.checkpoints.values(), *self.patches.values(), *filter(None, [self.base])}
        for path in sorted(paths | set(map(self.path, self.files.values()))):
            if not _is_sound(path):
                _fail(f"{path} is missing or damaged. Mirror the run again, if its site is there.")

    def save(self) -> None:
        """Write the copy's log, plan and index.

        Until this is called, the folder remains the copy that it was, whatever becomes of the site.
        """
        _replace(self.folder / _LOG, _lines(self.chain))
        _replace(self.folder / "plan.json", self.plan.model_dump_json(indent=2) + "\n")
        _replace(self.folder / INDEX, self.index.model_dump_json() + "\n")


def open_mirror(folder: Path, fingerprint: str | None = None) -> Mirror:
    """Open the copy in a folder, and check its log.

    Anyone can sign a log, so only a `fingerprint` shows who did.
    """
    if not (folder / INDEX).is_file():
        _fail(f"{folder} has no {INDEX}. Give a folder that `barnraise mirror` has finished.")
    try:
        index = Index.model_validate_json((folder / INDEX).read_bytes())
        lines = (folder / _LOG).read_bytes().splitlines()[: index.version + 1]
        chain = [SignedEntry.model_validate_json(line) for line in lines]
        if len(chain) <= index.version:
            raise BrokenLogError(f"its log ends before version {index.version}")
        entries = _read_whole(chain, index.run, fingerprint or index.fingerprint)
    except ValidationError:
        _fail(f"{folder} is damaged, or of a newer format than this program reads.")
    except BrokenLogError as error:
        _fail(f"{folder} is no true copy: {error}.")
    return Mirror(folder, index, chain, entries)


def copy_run(
    site: Transport,
    run: int,
    folder: Path,
    fingerprint: str | None = None,
) -> tuple[Mirror, Mirror | None]:
    """Return a new copy of the run, still unsaved, and the copy that the folder held, if any.

    Each blob is fetched only once.
    """
    before = _earlier(folder, url := f"{site.url}/runs/{run}/")
    name, chain = site.get(f"runs/{run:d}/", RunInfo).name, fetch_log(site, run)
    if not chain:
        raise RefusedError(Code.WRONG_STATE, f"Run {run} has no version yet.")
    fingerprint = fingerprint or (before.index if before else chain[0]).fingerprint
    entries = _read_extension(chain, run, fingerprint, before)
    (folder / _BLOBS).mkdir(parents=True, exist_ok=True)

    meter = Meter("Copying")

    def is_held(blob: Blob) -> bool:
        return _is_sound(folder / _BLOBS / blob.hash)

    def get(blob: Blob, excuse: Code | None = None) -> bool:
        try:
            if not is_held(blob):
                site.download(run, blob, folder / _BLOBS / blob.hash, meter.add)
        except RefusedError as refusal:
            if refusal.code != excuse:
                raise
            return False
        return True

    dropped: list[int] = []
    for entry in reversed(entries):  # Retention drops the oldest, so one refusal speaks for those.
        if entry.patch and not (
            is_held(entry.patch) if dropped else get(entry.patch, Code.EXPIRED)
        ):
            dropped.append(entry.number)
    listed = list(site.get_all(f"runs/{run:d}/versions/", Page[VersionInfo]))
    kept = {version.number for version in listed if version.checkpoint}
    kept.update(before.index.checkpoints if before else ())
    checkpoints = [e.number for e in entries if e.number in kept and get(e.weights)]
    for blob in _files_of(entries).values():
        get(blob)
    base = _plan_of(entries).blueprint.base
    index = Index(
        url=url,
        run=run,
        name=name,
        fingerprint=fingerprint,
        version=entries[-1].number,
        checkpoints=checkpoints,
        dropped=sorted(dropped),
        lacks_base=bool(base and not get(base, Code.NOT_FOUND)),
        taint=listed[-1].taint if listed else "",
    )
    return Mirror(folder, index, chain, entries), before


def _earlier(folder: Path, url: str) -> Mirror | None:
    if not (folder / INDEX).exists():
        if not (folder / _BLOBS).is_dir() and any(folder.glob("[!.]*")):
            _fail(f"{folder} holds other files. Give a new folder, or an earlier copy.")
        return None
    if (before := open_mirror(folder)).index.url != url:
        _fail(f"{folder} is a copy of {before.index.url}. Give another folder.")
    return before


def _read_extension(
    chain: list[SignedEntry], run: int, fingerprint: str, before: Mirror | None
) -> list[Entry]:
    try:
        entries = _read_whole(chain, run, fingerprint)
        for number, old in enumerate(before.chain if before else ()):
            if number == len(chain):
                raise BrokenLogError(f"the site has gone back to version {number - 1}")
            if old.text != chain[number].text:
                raise BrokenLogError(f"the site has replaced the version {number} that it signed")
    except BrokenLogError as error:
        if not before:
            _fail(f"Run {run} cannot be copied: {error}.")
        _replace(evidence := before.folder / f"refused-{int(time.time())}.jsonl", _lines(chain))
        _fail(
            f"Run {run} cannot be copied: {error}. The copy is as it was, and the site's log is in "
            f"{evidence}. To follow the site anyway, use a new folder, or --key for a new key."
        )
    return entries


def _read_whole(chain: Sequence[SignedEntry], run: int, fingerprint: str) -> list[Entry]:
    entries = read_chain(chain, run, fingerprint)
    if entries[0].number or not (setup := entries[0].setup):
        raise BrokenLogError("its log does not begin with version 0")
    digest, hashes = plan_digest(setup.plan), {entry.number: entry.hash for entry in entries}
    for entry in entries:
        if entry.plan != digest:
            raise BrokenLogError(f"version {entry.number} was made under another plan")
        parent = entry.parent or 0
        if entry.number and not parent < entry.number:
            raise BrokenLogError(f"version {entry.number} has no earlier one as its parent")
        if entry.cause == "rollback" and hashes.get(parent) != entry.hash:
            raise BrokenLogError(f"version {entry.number} is not the one that it goes back to")
        if entry.cause == "merge" and not entry.patch:
            raise BrokenLogError(f"version {entry.number} is a merge with no patch")
    return entries


def _plan_of(entries: Sequence[Entry]) -> Plan:
    assert entries[0].setup
    try:
        return Plan.model_validate(entries[0].setup.plan)
    except ValidationError:
        _fail("The run's plan is not one that this program reads. Run `barnraise update`.")


def _files_of(entries: Sequence[Entry]) -> dict[str, Blob]:
    assert entries[0].setup
    return entries[0].setup.files


def _is_sound(path: Path) -> bool:
    return path.is_file() and blob_of(path).hash == path.name


def _lines(chain: Sequence[SignedEntry]) -> str:
    return "".join(signed.model_dump_json() + "\n" for signed in chain)


def _replace(path: Path, text: str) -> None:
    (draft := path.with_name(f"{path.name}.part")).write_bytes(text.encode())
    draft.replace(path)


def _fail(reason: str) -> NoReturn:
    raise RefusedError(Code.BAD_DATA, reason) from None
