"""Reading the operator's environment variables. Importable before Django is set up."""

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


def text(name: str, default: str = "") -> str:
    return os.environ.get(PREFIX + name, "").strip() or default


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


def networks(name: str) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    try:
        return [ipaddress.ip_network(part, False) for part in text(name).replace(",", " ").split()]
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


def public_url() -> str:
    url = text("PUBLIC_URL").rstrip("/").lower()
    if url and not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?", url):
        raise BarnraiseError(
            f"{PREFIX}PUBLIC_URL is {url!r}. Give an address such as https://train.example.org."
        )
    return url


def own_host_names() -> list[str]:
    """The names and addresses by which this machine is reached without a proxy."""
    names = ["localhost", ".localhost", socket.gethostname(), f"{socket.gethostname()}.local"]
    for addresses in psutil.net_if_addrs().values():
        for entry in addresses:
            if entry.family in (socket.AF_INET, socket.AF_INET6):
                address = ipaddress.ip_address(entry.address.partition("%")[0])
                names.append(f"[{address}]" if address.version == 6 else str(address))
    return names
