"""settings.toml, which people edit by hand too."""

import codecs
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from filelock import FileLock
from tomlkit.exceptions import TOMLKitError

from barnraise.agent.folders import Folders, write_whole
from barnraise.protocol.errors import BarnraiseError, RefusedError
from barnraise.protocol.preferences import Preferences, parse_preferences

_MAX_BYTES = 100_000
_HEADING = "# Barnraise's settings. Changes apply at once. Where 0 is allowed, it means no limit.\n"


def read_settings(path: Path) -> Preferences:
    return _parsed(path, _document(path))


def change_settings(
    path: Path, change: Callable[[Mapping[str, Any]], Mapping[str, Any]]
) -> Preferences:
    """`change` gets what the file holds, and gives new values. Comments stay."""
    state = Folders(path.parent).state
    state.mkdir(parents=True, exist_ok=True)
    with FileLock(state / "settings.lock"):
        document = _document(path)
        changes = change(document.unwrap())
        valid = parse_preferences(changes).model_dump(include=set(changes))
        document.update(valid)
        settings = _parsed(path, document)
        if valid or not path.exists():
            write_whole(path.resolve(), document.as_string().encode())
    return settings


class LiveSettings:
    """The file's settings as they are now. While it has a mistake, the last good ones."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = self._look()
        self.now = read_settings(path)
        self.mistake = ""

    def refresh(self) -> bool:
        """Whether the file has changed."""
        if (stamp := self._look()) == self._stamp:
            return False
        self._stamp = stamp
        try:
            self.now, self.mistake = read_settings(self.path), ""
        except (BarnraiseError, OSError) as error:
            self.mistake = f"{error}\nThe settings from before still hold."
        return True

    def _look(self) -> tuple[int, int, int] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size


def _document(path: Path) -> tomlkit.TOMLDocument:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        return tomlkit.parse(_HEADING + tomlkit.dumps(Preferences().model_dump()))
    if len(content) > _MAX_BYTES:
        raise BarnraiseError(f"{path} is over {_MAX_BYTES:,} bytes. Delete it for the defaults.")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    try:
        return tomlkit.parse("".join(f"{line}\n" for line in text.splitlines()))
    except (TOMLKitError, RecursionError) as error:
        raise BarnraiseError(f"{path} is not valid TOML: {error}.") from None


def _parsed(path: Path, document: tomlkit.TOMLDocument) -> Preferences:
    try:
        return parse_preferences(document.unwrap())
    except RefusedError as refusal:
        raise BarnraiseError(f"{path}: {refusal}") from None
