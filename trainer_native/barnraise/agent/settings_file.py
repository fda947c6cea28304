"""This module reads and changes settings.toml, which people also edit by hand."""

import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from filelock import FileLock
from tomlkit.exceptions import TOMLKitError

from barnraise.agent.folders import Folders, write_whole
from barnraise.protocol.charsets import as_text
from barnraise.protocol.errors import BarnraiseError, RefusedError
from barnraise.protocol.preferences import Preferences, parse_preferences

_MAX_BYTES = 100_000
_HEADING = "# Barnraise's settings. Changes apply at once. Where 0 is allowed, it means no limit.\n"

Changes = Mapping[str, Any]


def read_settings(path: Path) -> Preferences:
    return _parsed(path, _document(path))


def usable_settings(path: Path) -> tuple[Preferences, str]:
    """Return the settings, and the file's mistake or an empty string.

    While the file has a mistake, the last good settings are returned in its place.
    """
    try:
        return read_settings(path), ""
    except BarnraiseError as error:
        if not _last_good(path).exists():
            raise
        return read_settings(_last_good(path)), f"{error} The settings from before still hold."


def change_settings(path: Path, change: Changes | Callable[[Preferences], Changes]) -> str:
    """Change settings in the file, and keep its comments.

    A file with a mistake is set aside, and the returned note says so. Otherwise the note is empty.
    """
    good, note = _last_good(path), ""
    good.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(good.with_name("settings.lock")):
        changes = change if isinstance(change, Mapping) else change(usable_settings(path)[0])
        valid = parse_preferences(changes).model_dump(include=set(changes))
        try:
            document = _changed(path, valid)
        except BarnraiseError as error:
            if not (valid and good.exists()):
                raise
            document, aside = _changed(good, valid), path.with_suffix(".broken.toml")
            write_whole(aside, path.read_bytes())
            note = f"{error} It is now {aside.name}, and the last good settings are back."
        if valid or not path.exists():
            write_whole(path.resolve(), document.as_string().encode())
        write_whole(good, document.as_string().encode())
    return note


def keep_as_good(path: Path) -> None:
    """Keep a copy of the file as the last good settings, if it is valid.

    A missing file is written, so that there is one to edit.
    """
    with suppress(BarnraiseError, OSError):
        change_settings(path, {})


class LiveSettings:
    """This class holds the file's current settings, or the last good ones if it has a mistake."""

    def __init__(self, path: Path) -> None:
        self.path = path
        keep_as_good(path)
        self._stamp = self._look()
        self.now, self.mistake = usable_settings(path)

    def refresh(self) -> bool:
        """Read the file again if it has changed, and return whether it had."""
        if (stamp := self._look()) == self._stamp:
            return False
        self._stamp = stamp
        keep_as_good(self.path)
        try:
            self.now, self.mistake = usable_settings(self.path)
        except (BarnraiseError, OSError) as error:
            self.mistake = str(error)
        return True

    def _look(self) -> tuple[int, int, int] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size


def _last_good(path: Path) -> Path:
    return Folders(path.parent).state / "last-good.toml"


def _changed(path: Path, changes: Changes) -> tomlkit.TOMLDocument:
    document = _document(path)
    document.update(changes)
    _parsed(path, document)
    return document


def _document(path: Path) -> tomlkit.TOMLDocument:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        return tomlkit.parse(_HEADING + tomlkit.dumps(Preferences().model_dump()))
    if len(content) > _MAX_BYTES:
        raise BarnraiseError(f"{path} is over {_MAX_BYTES:,} bytes. Delete it for the defaults.")
    try:
        text = as_text(io.BytesIO(content), content).read()
        return tomlkit.parse("".join(f"{line}\n" for line in text.splitlines()))
    except UnicodeError:
        raise BarnraiseError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (TOMLKitError, RecursionError) as error:
        raise BarnraiseError(f"{path} is not valid TOML: {error}.") from None


def _parsed(path: Path, document: tomlkit.TOMLDocument) -> Preferences:
    try:
        return parse_preferences(document.unwrap())
    except RefusedError as refusal:
        raise BarnraiseError(f"{path}: {refusal}") from None
