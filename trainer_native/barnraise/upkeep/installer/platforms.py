"""This module checks that torch and the other packages have wheels for this system and Python."""

import importlib.util
import platform
import sys
import sysconfig

from barnraise.protocol.errors import BarnraiseError

_PYTHONS = ((3, 11), (3, 12), (3, 13), (3, 14))
_MACHINES = {"Linux": ("x86_64", "aarch64"), "Darwin": ("arm64",)}
_OLDEST_GLIBC = (2, 28)
_OLDEST_MACOS = (14,)


def require_python() -> None:
    if platform.system() == "Windows":
        native = sysconfig.get_platform() == "win-amd64"
    else:
        native = platform.machine() in _MACHINES.get(platform.system(), ()) and sys.maxsize > 2**32
    usual = sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
    whole = all(map(importlib.util.find_spec, ("venv", "ensurepip", "_ssl", "_ctypes")))
    if not (sys.version_info[:2] in _PYTHONS and native and usual and whole):
        raise BarnraiseError(
            f"The agent cannot run on Python {platform.python_version()} at {sys.executable}. "
            "Use the line on the site's /contribute/ page, which brings another."
        )


def require_system() -> None:
    if platform.system() not in ("Windows", *_MACHINES):
        raise BarnraiseError("torch has no build for this system. Use Linux, macOS or Windows.")
    if platform.system() == "Darwin" and _numbers(platform.mac_ver()[0]) < _OLDEST_MACOS:
        raise BarnraiseError("torch needs macOS 14 or newer. Update macOS, and try again.")
    if platform.system() == "Linux":
        name, version = platform.libc_ver()
        if name != "glibc" or _numbers(version) < _OLDEST_GLIBC:
            raise BarnraiseError(
                "torch needs glibc 2.28 or newer. Use a Linux such as Debian 10, Ubuntu 20.04 or "
                "RHEL 8, or a later one. A container will do."
            )


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdigit())
