"""pip, with the user's own mirrors, and no cache."""

import os
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path

from barnraise.protocol.errors import BarnraiseError
from barnraise.upkeep.installer.builds import BUILD_VARIABLE, Build

INDEX_VARIABLE = "BARNRAISE_TORCH_INDEX"
_TORCH_INDEXES = "https://download.pytorch.org/whl"
_OPTIONS = ("--no-cache-dir", "--no-user", "--no-warn-script-location", "--prefer-binary")


class Pip:
    def __init__(self, python: Path, scratch: Path | None = None) -> None:
        self._command = [str(python), "-I", "-m", "pip", "--disable-pip-version-check"]
        self._variables = dict(os.environ)
        if scratch:  # The system's folder may be in memory, and too small for torch.
            self._variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch))
        if (index := _index_of_uv()) and ".index-url=" not in self._ask("config", "list"):
            self._variables["PIP_INDEX_URL"] = index

    def has(self, package: str) -> bool:
        return bool(self._ask("show", package))

    def installs(self, *arguments: str, silently: bool = False) -> bool:
        command = [*self._command, "install", *_OPTIONS, *arguments]
        done = subprocess.run(
            command, env=self._variables, stdin=subprocess.DEVNULL, capture_output=silently
        )
        return not done.returncode

    def install_torch(self, build: Build) -> None:
        """The indexes that pip is set up with come first, for machines behind a mirror."""
        if self.installs(build.requirement, silently=not build.on_pypi):
            return
        if build.on_pypi:
            raise BarnraiseError("pip could not install torch. Mend what it says, and try again.")
        indexes = (os.environ.get(INDEX_VARIABLE) or _TORCH_INDEXES).rstrip("/")
        if not self.installs(build.requirement, "--index-url", f"{indexes}/{build.name}"):
            raise BarnraiseError(
                f"pip could not install {build.requirement}. Mend what it says, and try again. "
                f"{INDEX_VARIABLE} can name a mirror of {_TORCH_INDEXES}, and {BUILD_VARIABLE} "
                "another build."
            )

    def _ask(self, *arguments: str) -> str:
        command = [*self._command, *arguments]
        return subprocess.run(command, capture_output=True, errors="replace").stdout


def _index_of_uv() -> str:
    """Someone who uses only uv has told only uv of their mirror."""
    if index := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
        return index
    folder = os.environ.get("APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME")
    with suppress(OSError, ValueError, KeyError, AttributeError):
        path = Path(folder or Path.home() / ".config") / "uv" / "uv.toml"
        settings = tomllib.loads(path.read_text("utf-8"))
        defaults = [each["url"] for each in settings.get("index", []) if each.get("default")]
        return str(defaults[0] if defaults else settings["index-url"])
    return ""
