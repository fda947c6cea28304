"""This module runs pip with the user's own mirrors, and with no cache."""

import base64
import csv
import hashlib
import io
import os
import subprocess
import tempfile
import tomllib
import zipfile
from contextlib import suppress
from pathlib import Path

from barnraise.protocol.errors import BarnraiseError
from barnraise.upkeep.installer.builds import BUILD_VARIABLE, Build

INDEX_VARIABLE = "BARNRAISE_TORCH_INDEX"
_TORCH_INDEXES = "https://download.pytorch.org/whl"
_FETCHING = ("--no-cache-dir", "--prefer-binary")
_INSTALLING = ("--no-user", "--no-warn-script-location")
_SOUND_PIP = "pip>=23.2.1"
"""The installer first updates pip to this version or a later one.

Older ones, such as Debian 12's, mistake `typing_extensions` on PyTorch's index for a different
package from `typing-extensions`, and discard it.
"""


class Pip:
    def __init__(self, python: Path, scratch: Path | None = None) -> None:
        self._command = [str(python), "-I", "-m", "pip", "--disable-pip-version-check"]
        self._variables, self._scratch = dict(os.environ), scratch
        if scratch:  # The system's folder may be in memory, and too small for torch.
            self._variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch))
        if (index := _index_of_uv()) and ".index-url=" not in self._ask("config", "list"):
            self._variables["PIP_INDEX_URL"] = index

    def has(self, package: str) -> bool:
        return bool(self._ask("show", package))

    def installs(self, *arguments: str, silently: bool = False) -> bool:
        return self._does("install", *_INSTALLING, *arguments, silently=silently)

    def install_torch(self, build: Build) -> None:
        """Install this build of torch.

        The indexes that pip is set up with are tried before PyTorch's own, for machines behind a
        mirror.
        """
        if not self.installs("--quiet", _SOUND_PIP):
            print("pip could not update itself, so it goes on as it is.", flush=True)
        if self._installs_torch(build, silently=not build.on_pypi):
            return
        if build.on_pypi:
            raise BarnraiseError("pip could not install torch. Mend what it says, and try again.")
        indexes = (os.environ.get(INDEX_VARIABLE) or _TORCH_INDEXES).rstrip("/")
        if not self._installs_torch(build, "--index-url", f"{indexes}/{build.name}"):
            raise BarnraiseError(
                f"pip could not install {build.requirement}. Mend what it says, and try again. "
                f"{INDEX_VARIABLE} can name a mirror of {_TORCH_INDEXES}, and {BUILD_VARIABLE} "
                "another build."
            )

    def _installs_torch(self, build: Build, *index: str, silently: bool = False) -> bool:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            download = ("download", "--no-deps", "--dest", folder, build.requirement, *index)
            if not self._does(*download, silently=silently):
                return False
            [wheel] = Path(folder).iterdir()
            _join_licences(wheel)
            return self.installs(str(wheel), *index, silently=silently)

    def _does(self, verb: str, *arguments: str, silently: bool) -> bool:
        command = [*self._command, verb, *_FETCHING, *arguments]
        done = subprocess.run(
            command, env=self._variables, stdin=subprocess.DEVNULL, capture_output=silently
        )
        return not done.returncode

    def _ask(self, *arguments: str) -> str:
        command = [*self._command, *arguments]
        return subprocess.run(command, capture_output=True, errors="replace").stdout


def _join_licences(wheel: Path) -> None:
    """Put the texts of torch's tree of third-party licences into one file.

    That tree has paths of over 170 characters, and Windows allows 259 with the environment's own.
    The wheel can be gigabytes, so it is not copied: what its new table of contents omits is gone.
    """
    with zipfile.ZipFile(wheel, "a") as archive:
        record = next(name for name in archive.namelist() if name.endswith(".dist-info/RECORD"))
        tree = f"{record.removesuffix('RECORD')}licenses/third_party"
        if not (names := [name for name in archive.namelist() if name.startswith(f"{tree}/")]):
            return
        joined = b"\n\n".join(b"==> %b <==\n%b" % (n.encode(), archive.read(n)) for n in names)
        digest = base64.urlsafe_b64encode(hashlib.sha256(joined).digest()).rstrip(b"=").decode()
        rows = csv.reader(archive.read(record).decode().splitlines())
        writer = csv.writer(listing := io.StringIO())
        writer.writerows(row for row in rows if row and row[0] not in names)
        writer.writerow([f"{tree}.txt", f"sha256={digest}", len(joined)])
        for name in (*names, record):
            archive.filelist.remove(archive.NameToInfo.pop(name))
        archive.writestr(f"{tree}.txt", joined)
        archive.writestr(record, listing.getvalue())


def _index_of_uv() -> str:
    """Return the package index that uv is set up with, or an empty string.

    Someone who uses only uv has told only uv of their mirror.
    """
    if index := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
        return index
    folder = os.environ.get("APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME")
    with suppress(OSError, ValueError, KeyError, AttributeError):
        path = Path(folder or Path.home() / ".config") / "uv" / "uv.toml"
        settings = tomllib.loads(path.read_text("utf-8"))
        defaults = [each["url"] for each in settings.get("index", []) if each.get("default")]
        return str(defaults[0] if defaults else settings["index-url"])
    return ""
