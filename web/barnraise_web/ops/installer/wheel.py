"""This module packs a wheel of the agent from the code that this site is running."""

import base64
import hashlib
import io
import zipfile
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import barnraise

_DISTRIBUTION = distribution("barnraise")
_STEM = f"barnraise-{_DISTRIBUTION.version}"
WHEEL_NAME = f"{_STEM}-py3-none-any.whl"


@cache
def agent_wheel() -> bytes:
    package = Path(barnraise.__file__).parent
    sources = sorted([*package.rglob("*.py"), package / "py.typed"])
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in sources}
    files |= {f"{_STEM}.dist-info/{name}": text.encode() for name, text in _metadata().items()}

    record = f"{_STEM}.dist-info/RECORD"
    lines = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[record] = "\n".join([*lines, f"{record},,", ""]).encode()

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            # With no date, so that the same code has the same hash, and `update` can tell.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _metadata() -> dict[str, str]:
    (script,) = _DISTRIBUTION.entry_points.select(group="console_scripts")
    return {
        "METADATA": _DISTRIBUTION.read_text("METADATA") or "",
        "licenses/LICENSE": _DISTRIBUTION.read_text("licenses/LICENSE") or "",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": f"[console_scripts]\n{script.name} = {script.value}\n",
    }


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
