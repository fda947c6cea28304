"""This module reads single variables, the data folder and the secret key.

Commands import it before Django is set up, and without the site's libraries.
"""

import ipaddress
import os
import secrets
import socket
from pathlib import Path

import platformdirs
import psutil

from barnraise.protocol.errors import BarnraiseError

PREFIX = "BARNRAISE_"
MB = 1_000_000
MAX_FILE_BYTES = MB


def text(name: str, default: str = "") -> str:
    """Return a variable's value, or the text of the file that its twin NAME_FILE names."""
    value = os.environ.get(PREFIX + name, "").strip()
    if path := os.environ.get(f"{PREFIX}{name}_FILE", "").strip():
        if value:
            raise BarnraiseError(f"Set {PREFIX}{name} or {PREFIX}{name}_FILE, and not both.")
        value = _read(name, path)
    return value or default


def override(name: str, value: str) -> None:
    """Set a variable from a command's option, for this process and its children."""
    os.environ.pop(f"{PREFIX}{name}_FILE", None)
    os.environ[PREFIX + name] = value


def _read(name: str, path: str) -> str:
    """Return the text of a variable's file.

    An empty file is refused, since a secret that failed to arrive must not become the default.
    """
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
    """Return the operator's secret key, or else one that is made once and kept with the data."""
    if key := text("SECRET_KEY"):
        return key
    path = folder / "secret-key"
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        draft.touch(mode=0o600)
        draft.write_text(secrets.token_urlsafe(50))
        draft.replace(path)
    return path.read_text()


def own_host_names() -> list[str]:
    """Return the names and addresses by which this machine is reached without a proxy."""
    names = ["localhost", ".localhost", socket.gethostname(), f"{socket.gethostname()}.local"]
    for addresses in psutil.net_if_addrs().values():
        for entry in addresses:
            if entry.family in (socket.AF_INET, socket.AF_INET6):
                address = ipaddress.ip_address(entry.address.partition("%")[0])
                names.append(f"[{address}]" if address.version == 6 else str(address))
    return names
