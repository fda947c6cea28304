"""This module lists the files in a folder, a zip or a tar.

An archive is checked whole before any of it is read.
"""

import errno
import os
import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from barnraise.data.files import DAMAGE, MAX_EXPANDED_BYTES, File, damaged, uncompressed
from barnraise.data.formats import ARCHIVES, Format, named_format
from barnraise.data.refusals import GuardError, quoted, refuse
from barnraise.data.text import Opener, compose, unknown_encoding
from barnraise.protocol.charsets import codec_of
from barnraise.protocol.errors import Code

MAX_MEMBERS = 250_000
MAX_PATH_LENGTH = 1_000
_MAX_INDEX_BYTES = 48 * 10**6
_MAX_TAR_HEADER_BYTES = 16 * 1024
_MAX_TAR_SETTINGS = 100
_ENCRYPTED, _UTF_8_NAMES = 0x41, 0x800
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__"}
_ESCAPING = re.compile(r"^/|^[A-Za-z]:|(?:^|/)\.\.(?:/|$)")


def unpack(path: Path, name: str, folder: Path) -> None:
    """Write an archive's files, without the hidden ones, into a folder."""
    try:
        archive, kind = uncompressed(File.at(path, name))
        if kind not in ARCHIVES:
            refuse(f"{name} is not a zip or tar archive. Zip the whole folder.")
        with archive_files(archive, kind) as files:
            for file in files:
                _write(file, folder / file.part)
    except DAMAGE:
        raise damaged(name) from None


def _write(file: File, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with file.open() as stream, target.open("xb") as copy:
            shutil.copyfileobj(stream, copy)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise
        raise GuardError(f"{file.name} has a name that is taken or too long. Rename it.") from None


def folder_files(folder: Path, name: str, name_encoding: str | None = None) -> list[File]:
    """Return the files under a folder, in order, without the hidden ones.

    A folder belongs to whoever reads it, so links to files are followed, as a hub's cache needs.
    """
    files: list[File] = []
    waiting = [folder]
    while waiting:
        for path in waiting.pop().iterdir():
            part = _part_of(os.fsencode(path.relative_to(folder)), name_encoding, name)
            if _is_litter(part):
                continue
            if path.is_file():
                files.append(File.at(path, f"{name}/{part}", part))
            elif path.is_dir() and not path.is_symlink():
                waiting.append(path)
            else:
                refuse(f"{name}/{part} is a link or a device, and not a file. Move it away.")
            _check_count(len(files), name)
    return _sorted(files)


@contextmanager
def archive_files(
    archive: File, kind: Format, name_encoding: str | None = None
) -> Iterator[list[File]]:
    with archive.seekable() as stream:
        members = _tar_members if kind is Format.TAR else _zip_members
        files: dict[str, File] = {}
        for given, opener in members(archive, stream):
            part = _part_of(given, name_encoding, archive.name)
            _check_name(archive, part)  # It may differ from the name that was checked.
            if _is_litter(part):
                continue
            if part in files:
                raise _holds(archive, part, "twice. Pack it again")
            if named_format(part) in ARCHIVES:
                raise nested(f"{archive.name}/{part}")
            files[part] = File(f"{archive.name}/{part}", part, opener, archive.allowance)
        yield _sorted(files.values())


def nested(name: str) -> GuardError:
    return GuardError(f"{name} is an archive nested in another. Unpack it, and pack all as one.")


def checked_zip(archive: File, stream: IO[bytes]) -> zipfile.ZipFile:
    """Open a zip, check every member, and charge their stated sizes to the archive's allowance.

    Those sizes can be relied on, because zipfile gives no more of a member than its stated size.
    """
    try:
        opened = zipfile.ZipFile(
            cast(IO[bytes], _Capped(stream, _MAX_INDEX_BYTES, _too_many(archive.name)))
        )
    except (ValueError, NotImplementedError):
        raise damaged(archive.name) from None
    _check_count(len(opened.infolist()), archive.name)
    for member in opened.infolist():
        _check_name(archive, member.filename)
        if member.flag_bits & _ENCRYPTED:
            raise GuardError(f"{archive.name} is encrypted. Pack it again with no password.")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise _holds(archive, member.filename, "which is a link. Pack the file itself")
        # zipfile expands its other methods with no bound on memory.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _holds(archive, member.filename, "in a rare compression. Zip it with Deflate")
        if not 0 <= member.header_offset < MAX_EXPANDED_BYTES:
            raise damaged(archive.name)
        archive.allowance.spend(member.file_size)
    return opened


def _zip_members(archive: File, stream: IO[bytes]) -> Iterator[tuple[str | bytes, Opener]]:
    """Yield the name of each file in a zip, with a function that opens the file.

    A name that the archive does not mark as UTF-8 is given as its bytes.
    """
    opened = checked_zip(archive, stream)

    def open_member(member: zipfile.ZipInfo) -> IO[bytes]:
        try:
            return opened.open(member)
        except (ValueError, NotImplementedError, OverflowError):
            raise damaged(archive.name) from None

    for member in opened.infolist():
        name = member.filename
        if not name.endswith(("/", "\\")):
            # Newer Pythons take a name from the extra field in which some programs give it again.
            is_marked = name != member.orig_filename.replace(os.sep, "/")
            given = name if is_marked or member.flag_bits & _UTF_8_NAMES else name.encode("cp437")
            yield given, partial(open_member, member)


def _tar_members(archive: File, stream: IO[bytes]) -> Iterator[tuple[str | bytes, Opener]]:
    capped = _Capped(stream, _MAX_TAR_HEADER_BYTES, damaged(archive.name))
    try:
        opened = tarfile.TarFile(
            fileobj=cast(IO[bytes], capped), encoding="utf-8", errors="surrogateescape"
        )
        for count, member in enumerate(opened, 1):
            _check_count(count, archive.name)
            _check_name(archive, member.name)
            member.pax_headers = {}  # They would all be kept.
            if member.size < 0 or len(opened.pax_headers) > _MAX_TAR_SETTINGS:
                raise damaged(archive.name)
            if member.isfile() and not member.issparse():
                name = member.name.encode(errors="surrogateescape")
                yield name, cast(Opener, partial(opened.extractfile, member))
            elif not member.isdir():
                raise _holds(archive, member.name, "which is a link or a device. Pack only files")
    except (ValueError, RecursionError):
        raise damaged(archive.name) from None
    capped.limit_bytes = _MAX_INDEX_BYTES
    # tarfile takes a damaged or missing header for the archive's end.
    stream.seek(opened.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise damaged(archive.name)


class _Capped:
    """This stream refuses any single read that is larger than a limit.

    Both zipfile and tarfile read an index in one go, however large the archive says that it is.
    """

    def __init__(self, stream: IO[bytes], limit_bytes: int, error: GuardError) -> None:
        self._stream, self.limit_bytes, self._error = stream, limit_bytes, error

    def read(self, size: int = -1) -> bytes:
        if size > self.limit_bytes:
            raise self._error
        return self._stream.read(size)

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._stream, attribute)


def _check_count(count: int, name: str) -> None:
    if count > MAX_MEMBERS:
        raise _too_many(name)


def _too_many(name: str) -> GuardError:
    reason = f"{name} holds too many files: the limit is {MAX_MEMBERS:,}. Split it into several."
    return GuardError(reason, Code.TOO_LARGE)


def _check_name(archive: File, name: str) -> None:
    if _ESCAPING.search(name.replace("\\", "/")):
        raise _holds(archive, name, "which escapes its folder. Pack it from inside the folder")
    if len(name) > MAX_PATH_LENGTH or "\0" in name:
        raise _holds(archive, name, f"a name that is unsound or over {MAX_PATH_LENGTH:,} long")


def _holds(archive: File, member: str, problem: str) -> GuardError:
    return GuardError(f"{archive.name} holds {quoted(member)}, {problem}.")


def _part_of(given: str | bytes, encoding: str | None, holder: str) -> str:
    if isinstance(given, str):
        return _part(given)
    try:
        return _part(given.decode(codec_of(encoding)))
    except UnicodeError:
        reason = (
            f"{holder} holds a file whose name is not {encoding or 'UTF-8'}: {given[-60:]!r}. "
            "Pack it again with names in UTF-8, or name their encoding: on the file's page, with "
            "`name_encoding` in a recipe, or with --name-encoding. Windows uses cp437, cp850 or "
            "cp852 for the names in a zip."
        )
        raise unknown_encoding(reason, given, "names") from None


def _part(name: str) -> str:
    steps = compose(name).replace("\\", "/").split("/")
    return "/".join(step for step in steps if step not in ("", "."))


def _is_litter(part: str) -> bool:
    steps = part.lower().split("/")
    return not part or any(step.startswith((".", "~$")) or step in _LITTER for step in steps)


def _sorted(files: Iterable[File]) -> list[File]:
    return sorted(files, key=lambda file: file.part.split("/"))
