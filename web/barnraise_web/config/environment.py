"""Reading the operator's environment variables. Importable before Django is set up."""

import difflib
import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path

import platformdirs
import psutil

from barnraise.protocol.errors import BarnraiseError

PREFIX = "BARNRAISE_"
MB = 1_000_000
MAX_FILE_BYTES = MB

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_OF_THE_AGENT = {"HOME", "MACHINE", "TORCH", "TORCH_INDEX", "INSTALLING", "SKIP_FRONTEND"}
"""An agent or a build may share the site's shell."""

_asked: set[str] = set()


def text(name: str, default: str = "") -> str:
    """The variable's value, or what is in the file that its twin NAME_FILE names."""
    _asked.add(name)
    value = os.environ.get(PREFIX + name, "").strip()
    if path := os.environ.get(f"{PREFIX}{name}_FILE", "").strip():
        if value:
            raise BarnraiseError(f"Set {PREFIX}{name} or {PREFIX}{name}_FILE, and not both.")
        value = _read(name, path)
    return value or default


def warnings_of_unread() -> list[str]:
    """Once the settings are loaded, one for each variable that nothing has asked for."""
    known = {*_asked, *(f"{name}_FILE" for name in _asked)}
    given = {name.removeprefix(PREFIX) for name in os.environ if name.startswith(PREFIX)}
    warnings = []
    for name in sorted(given - known - _OF_THE_AGENT):
        nearest = difflib.get_close_matches(name, known, 1)
        hint = f" The nearest that it reads is {PREFIX}{nearest[0]}." if nearest else ""
        warnings.append(f"{PREFIX}{name} is set, and this site does not read it.{hint}")
    return warnings


def override(name: str, value: str) -> None:
    """For a command's option. Child processes get it too."""
    os.environ.pop(f"{PREFIX}{name}_FILE", None)
    os.environ[PREFIX + name] = value


def _read(name: str, path: str) -> str:
    """An empty file is refused: a secret that failed to arrive must not become the default."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            flaw = "it is over 1 MB"
        elif value := content.decode("utf-8-sig").strip():
            return value
        else:
            flaw = "it is empty"
    except OSError as error:
        flaw = str(error.strerror)
    except UnicodeDecodeError:
        flaw = "it is not UTF-8 text"
    raise BarnraiseError(f"Cannot use {path}, which {PREFIX}{name}_FILE names: {flaw}.")


def choice(name: str, allowed: Sequence[str]) -> str:
    """One of `allowed`, by default the first."""
    value = text(name, allowed[0]).lower()
    if value not in allowed:
        raise BarnraiseError(f"{PREFIX}{name} is {value!r}. Give one of {', '.join(allowed)}.")
    return value


def number(name: str, default: float, low: float, high: float) -> float:
    value = text(name)
    try:
        if not value or low <= float(value) <= high:
            return float(value or default)
    except ValueError:
        pass
    raise BarnraiseError(f"{PREFIX}{name} is {value!r}. Give a number from {low:g} to {high:g}.")


def words(name: str, default: str = "") -> list[str]:
    return text(name, default).replace(",", " ").split()


def networks(name: str, default: str = "") -> list[Network]:
    try:
        return [ipaddress.ip_network(w, False) for w in words(name, default) if w != "none"]
    except ValueError as error:
        raise BarnraiseError(f"{PREFIX}{name}: {error}. Give some such as 10.1.0.0/16.") from None


def data_dir() -> Path:
    default = platformdirs.user_data_path("barnraise", appauthor=False) / "site"
    folder = Path(text("DATA_DIR", str(default))).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise BarnraiseError(
            f"Cannot use {folder} as the data folder: {error.strerror}. "
            "Choose another with --data-dir."
        ) from None
    return folder


def secret_key(folder: Path) -> str:
    """The operator's key, or one that is made once and kept with the data."""
    if key := text("SECRET_KEY"):
        return key
    path = folder / "secret-key"
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        draft.touch(mode=0o600)
        draft.write_text(secrets.token_urlsafe(50))
        draft.replace(path)
    return path.read_text()


def origin(name: str, example: str) -> str:
    """The refusal leaves the value out, as that may hold a password."""
    url = text(name).rstrip("/").lower()
    if url and not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?", url):
        raise BarnraiseError(
            f"{PREFIX}{name} must be an address with no path or password, such as {example}."
        )
    return url


def public_url() -> str:
    return origin("PUBLIC_URL", "https://train.example.org")


def own_host_names() -> list[str]:
    """The names and addresses by which this machine is reached without a proxy."""
    names = ["localhost", ".localhost", socket.gethostname(), f"{socket.gethostname()}.local"]
    for addresses in psutil.net_if_addrs().values():
        for entry in addresses:
            if entry.family in (socket.AF_INET, socket.AF_INET6):
                address = ipaddress.ip_address(entry.address.partition("%")[0])
                names.append(f"[{address}]" if address.version == 6 else str(address))
    return names
