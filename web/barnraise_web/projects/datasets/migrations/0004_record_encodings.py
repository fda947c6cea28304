"""Release 0.1.0 guessed at encodings. What it chose for each stored file is written down."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from django.db import migrations

from barnraise.data.archives import archive_files
from barnraise.data.files import DAMAGE, File, uncompressed
from barnraise.data.formats import ARCHIVES, Format
from barnraise.data.refusals import UnclearLayoutError
from barnraise.protocol.charsets import marked_codec
from barnraise.protocol.errors import RefusedError
from barnraise_web.infra.blobs import DamagedBlobError, Store

_TEXTUAL = (Format.TEXT, Format.CSV, Format.JSON, Format.FASTA)
_BLOCK_BYTES = 1024 * 1024
_UNDECODED = re.compile("[\udc80-\udcff]")
_FOREIGN_WORD = re.compile(r"(?:([\udcc0-\udcff])(?!\1)){4}|(?:([\udc80-\udcff])(?!\2)){6}")


def record_encodings(apps: Any, schema_editor: Any) -> None:
    for row in apps.get_model("datasets", "DataFile").objects.filter(is_model=False).iterator():
        # A file that was refused had no reading, and a damaged one cannot be looked at.
        if row.state == "unreadable" or "encoding" in row.layout_data:
            continue
        with suppress(DamagedBlobError, RefusedError, *DAMAGE):
            path = Store(f"project-{row.project_id}").path(row.hash, checked=False)
            if found := _encodings(path, row):
                row.layout_data |= found
                row.save(update_fields=["layout_data", "withdrawn"])


def _encodings(path: Path, row: Any) -> dict[str, Any]:
    file, kind = _expanded(File.at(path, row.name))
    if kind not in ARCHIVES:
        encoding = _guess(file) if kind in _TEXTUAL else None
        return {"encoding": encoding} if encoding not in (None, "utf-8") else {}
    found: dict[str, Any] = {}
    try:
        parts = dict(_guesses(file, kind, None))
    except UnclearLayoutError:
        parts = dict(_guesses(file, kind, "cp437"))
        found["name_encoding"] = "cp437"
        for excerpt in row.withdrawn:
            excerpt["part"] = _renamed(excerpt.get("part", ""), list(parts))
    used = set(parts.values()) - {None}
    others = {part: encoding for part, encoding in parts.items() if encoding not in (None, "utf-8")}
    if used == {"windows-1252"}:
        found["encoding"] = "windows-1252"
    elif others:
        found["encoding"] = others
    return found


def _renamed(old: str, parts: list[str]) -> str:
    """Names were taken for UTF-8 one by one. What was withdrawn must stay so under its new one."""
    for part in parts if old and old not in parts else ():
        if part.encode("cp437", "replace").decode(errors="replace") == old:
            return part
    return old


def _guesses(archive: File, kind: Format, names: str | None) -> Iterator[tuple[str, str | None]]:
    with archive_files(archive, kind, names) as members:
        for member in members:
            guess = None
            with suppress(RefusedError):
                file, inner = _expanded(member)
                guess = _guess(file) if inner in _TEXTUAL else None
            yield member.part, guess


def _expanded(file: File) -> tuple[File, Format]:
    """Naming UTF-16 keeps a file with zero bytes from being refused before it is looked at."""
    return uncompressed(replace(file, encoding="utf-16le"))


def _guess(file: File) -> str | None:
    """None where any would do, as for ASCII, and for what that release refused."""
    head = file.head()
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if marked_codec(head):
        return None
    if max(even, odd) > len(head) / 20 and min(even, odd) < max(even, odd) / 10:
        return "utf-16be" if even > odd else "utf-16le"
    if even or odd:
        return None
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    undecoded = decoded = 0
    with file.open() as stream:
        for block in chain(iter(partial(stream.read, _BLOCK_BYTES), b""), [b""]):
            if not (text := decoder.decode(block, final=not block)).isascii():
                if _FOREIGN_WORD.search(text):
                    return None
                sound, count = _UNDECODED.subn("", text)
                undecoded += count
                decoded += len(sound) - len(sound.encode("ascii", "ignore"))
    if not undecoded:
        return "utf-8" if decoded else None
    return "windows-1252" if decoded <= undecoded / 10 else None


class Migration(migrations.Migration):
    dependencies = [
        ("datasets", "0003_readings"),
    ]

    operations = [migrations.RunPython(record_encodings, migrations.RunPython.noop)]
