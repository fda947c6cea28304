"""This module zips files so that the zip's bytes depend only on their names and contents."""

import shutil
import stat
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from barnraise.data.refusals import refuse

_UNIX = 3


def open_entry(archive: zipfile.ZipFile, name: str, size: int) -> IO[bytes]:
    """Open a new entry of a zip for writing.

    The entry is stored and not deflated, since weights, pictures and Parquet would hardly shrink.
    """
    entry = zipfile.ZipInfo(name)
    entry.create_system, entry.external_attr = _UNIX, (stat.S_IFREG | 0o644) << 16
    entry.file_size = size  # From this, zipfile knows whether the entry needs 64-bit sizes.
    return archive.open(entry, "w")


def zip_folder(folder: Path, target: Path) -> None:
    """Zip a folder, without its hidden files.

    Links are followed, because a Hugging Face snapshot holds nothing else.
    """
    files = sorted((path.relative_to(folder).as_posix(), path) for path in _files_in(folder, ()))
    if not files:
        refuse(f"The folder {folder} holds no files.")
    with zipfile.ZipFile(target, "w") as archive:
        for name, path in files:
            if name != name.encode(errors="replace").decode():
                refuse(f"The name {name!r} is not UTF-8. Rename it.")
            with path.open("rb") as file, open_entry(archive, name, path.stat().st_size) as entry:
                shutil.copyfileobj(file, entry)


def _files_in(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        refuse(f"{folder} links to a folder that holds it. Remove it.")
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _files_in(path, (*above, real))
        elif path.is_file():
            yield path
        else:
            refuse(f"{path} is a broken link, or no file. Remove it.")
