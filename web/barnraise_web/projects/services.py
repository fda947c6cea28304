"""Opening projects and adding files to them."""

from collections.abc import Iterator
from itertools import chain, count
from pathlib import PurePosixPath

from django.conf import settings
from django.db import transaction
from django.utils.text import slugify

from barnraise.data.text import HEAD_BYTES, sniff_encoding
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import MAX_FILE_NAME_LENGTH, MAX_FILES
from barnraise.protocol.resources import NewProject
from barnraise_web.accounts.models import User
from barnraise_web.infra.blobs import Readable, chunks_of
from barnraise_web.projects.models import DataFile, Project
from barnraise_web.projects.selectors import require_manager, require_may_add

MAX_PROJECTS = 200


def may_open_project(user: User) -> bool:
    return user.is_staff or settings.PROJECT_POLICY != "staff"


@transaction.atomic
def create_project(owner: User, new: NewProject) -> Project:
    if not may_open_project(owner):
        raise RefusedError(
            Code.FORBIDDEN, "Only staff can open projects on this site. Ask the operator."
        )
    slugs = set(owner.projects.values_list("slug", flat=True))
    if len(slugs) >= MAX_PROJECTS:
        raise RefusedError(Code.TOO_LARGE, f"An account can have {MAX_PROJECTS} projects.")
    stem = slugify(new.name)[:50].strip("-") or "project"
    trusted = owner.is_staff or settings.PROJECT_POLICY == "open"
    return owner.projects.create(
        slug=next(slug for slug in _numbered(stem) if slug not in slugs),
        name=new.name,
        description=new.description,
        status=Project.Status.APPROVED if trusted else Project.Status.PENDING,
    )


def describe_project(user: User, project: Project, new: NewProject) -> None:
    """Its address and its approval stay as they are."""
    require_manager(user, project)
    Project.objects.filter(pk=project.pk).update(name=new.name, description=new.description)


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
        names = _numbered(path.stem, path.suffix) if path.stem else _numbered(name)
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


def _numbered(stem: str, suffix: str = "") -> Iterator[str]:
    return chain([stem + suffix], (f"{stem}-{number}{suffix}" for number in count(2)))
