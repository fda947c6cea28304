"""Adding files to a project, and removing them."""

from itertools import chain
from pathlib import PurePosixPath

from django.db import transaction

from barnraise.data.text import HEAD_BYTES, sniff_encoding
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import MAX_FILE_NAME_LENGTH, MAX_FILES
from barnraise_web.accounts.models import User
from barnraise_web.datasets.models import DataFile
from barnraise_web.infra.blobs import Readable, chunks_of
from barnraise_web.projects.models import Project
from barnraise_web.projects.names import numbered
from barnraise_web.projects.selectors import require_may_add


def add_file(user: User, project: Project, name: str, content: Readable) -> DataFile:
    """Store an upload. The same again changes nothing; other text under a taken name is renamed."""
    require_may_add(user, project)
    if not 0 < len(name) <= MAX_FILE_NAME_LENGTH or any(c < " " or c == "/" for c in name):
        raise RefusedError(
            Code.INVALID,
            f"A file's name is 1 to {MAX_FILE_NAME_LENGTH} characters on one line, with no slash.",
        )
    head = content.read(HEAD_BYTES)
    sniff_encoding(head, name)
    blob = project.store.put(chain([head], chunks_of(content)))

    with transaction.atomic():
        files = {file.name: file for file in project.files.all()}
        path = PurePosixPath(name)
        names = numbered(path.stem, path.suffix) if path.stem else numbered(name)
        free = next(n for n in names if n not in files or files[n].hash == blob.hash)
        if free in files:
            return files[free]
        if len(files) < MAX_FILES:
            return project.files.create(name=free, hash=blob.hash, size=blob.size)
        if not project.files.filter(hash=blob.hash).exists():
            project.store.delete(blob.hash)
        raise RefusedError(Code.TOO_LARGE, f"A project can have {MAX_FILES:,} files.")


@transaction.atomic
def forget_file(file: DataFile) -> None:
    """Callers must know that no run is still reading it."""
    file.delete()
    if not file.project.files.filter(hash=file.hash).exists():
        transaction.on_commit(lambda: file.project.store.delete(file.hash))
