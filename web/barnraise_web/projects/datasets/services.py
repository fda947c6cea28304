"""This module adds files to a project, changes how they are described, and removes them."""

import re
from dataclasses import asdict
from pathlib import Path, PurePosixPath

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from barnraise.data import remote
from barnraise.data.reading import check_head
from barnraise.data.records import Excerpt
from barnraise.data.text import HEAD_BYTES
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.files import FileChange, FileState
from barnraise.protocol.limits import MAX_FILE_NAME_LENGTH, MAX_FILES
from barnraise.protocol.messages import NOT_IN_NAMES
from barnraise_web.accounts.models import User
from barnraise_web.infra.blobs import Readable, chunks_of, scratch_folder
from barnraise_web.infra.names import numbered
from barnraise_web.infra.outbound import guarded_client
from barnraise_web.projects.datasets.model_zips import holds_model
from barnraise_web.projects.datasets.models import DataFile
from barnraise_web.projects.datasets.surveys import request_survey
from barnraise_web.projects.models import Project
from barnraise_web.projects.quotas import require_room, room_left
from barnraise_web.projects.selectors import require_may_add, visible_projects


def add_file(user: User, project: Project, name: str, content: Readable) -> DataFile:
    """Store a file that comes whole. Nothing reads it through until `request_survey` is called."""
    require_may_add(user, project)
    check_name(name)
    head = content.read(HEAD_BYTES)
    check_head(head, name)
    with scratch_folder() as folder:
        with (folder / "file").open("wb") as file:
            file.write(head)
            file.writelines(chunks_of(content))
            require_room(project, file.tell())
        return keep_file(project, name, folder / "file")


def fetch_file(project: Project, address: str) -> DataFile:
    """Import a file now, which can take hours. The caller must have checked who asks for it."""
    token = project.hub_token
    origin = remote.pin(address, token)
    if origin and (earlier := project.files.filter(origin=origin).first()):
        return earlier
    limit_bytes = min(room_left(project), settings.MAX_UPLOAD_BYTES)
    with scratch_folder() as folder, guarded_client() as client:
        fetched = remote.fetch(
            origin or address, folder, client, limit_bytes, token, settings.OUTBOUND_NETWORKS
        )
        with fetched.path.open("rb") as content:
            check_head(content.read(HEAD_BYTES), fetched.name)
        require_room(project, fetched.path.stat().st_size)  # Others may have taken it meanwhile.
        file = keep_file(project, fetched.name, fetched.path)
    file.origin, file.licence = file.origin or fetched.origin, file.licence or fetched.licence
    file.save(update_fields=["origin", "licence"])
    request_survey(file)
    return file


def check_name(name: str) -> None:
    odd = name in (".", "..") or re.search(rf"[/\ud800-\udfff{NOT_IN_NAMES}]", name)
    if odd or not 0 < len(name) <= MAX_FILE_NAME_LENGTH:
        raise RefusedError(
            Code.INVALID,
            f"A file's name is 1 to {MAX_FILE_NAME_LENGTH} characters on one line, with no slash, "
            "and no control or direction characters.",
        )


def keep_file(project: Project, name: str, path: Path, expected_hash: str = "") -> DataFile:
    """Move a file into the project's store, and return its row.

    Adding the same bytes under the same name again changes nothing. Other bytes get a name that is
    free.
    """
    is_model = holds_model(path)
    blob = project.store.take(path)
    try:
        if expected_hash not in ("", blob.hash):
            raise RefusedError(
                Code.BAD_DATA, f"{name} changed or was damaged on its way. Send it again."
            )
        with transaction.atomic():
            # Two processes may be finishing one upload.
            Project.objects.select_for_update(no_key=True).filter(pk=project.pk).first()
            # An import takes long enough for its project to be deleted meanwhile.
            if not visible_projects(project.owner).filter(pk=project.pk).exists():
                raise RefusedError(Code.NOT_FOUND, "The project has been deleted.")
            hashes = dict(project.files.values_list("name", "hash"))
            given = PurePosixPath(name)
            # data.jsonl.gz must not become data.jsonl-2.gz, which hides its format.
            suffix = "".join(given.suffixes[-2 if given.suffix in (".gz", ".zst") else -1 :])
            names = numbered(name.removesuffix(suffix), suffix)
            free = next(n for n in names if hashes.get(n, blob.hash) == blob.hash)
            if free in hashes:
                return project.files.get(name=free)
            require_place(project)
            state = FileState.MODEL if is_model else FileState.READING
            return project.files.create(name=free, is_model=is_model, state=state, **dict(blob))
    except RefusedError:
        if not project.files.filter(hash=blob.hash).exists():
            project.store.delete(blob.hash)
        raise


def require_place(project: Project) -> None:
    if project.files.count() >= MAX_FILES:
        raise RefusedError(
            Code.TOO_LARGE, f"A project can have {MAX_FILES:,} files. Upload many as one folder."
        )


@transaction.atomic
def change_file(user: User, file: DataFile, change: FileChange) -> None:
    require_may_add(user, file.project)
    file.refresh_from_db()
    if change.licence is not None:
        file.licence = change.licence
    # The same layout again is a way to try an unreadable file once more.
    if change.layout and (change.layout != file.layout or file.state == FileState.UNREADABLE):
        if file.is_model:
            raise RefusedError(Code.INVALID, f"{file.name} is a model, which has no columns.")
        file.layout_data = change.layout.model_dump(exclude_none=True)
        file.layout_changed_at = timezone.now()
        _outdate_survey(file)
    file.save()
    request_survey(file)


def withdraw_from(file: DataFile, excerpt: Excerpt) -> None:
    file.withdrawn.append(asdict(excerpt))
    _outdate_survey(file)
    file.save()
    request_survey(file)


def _outdate_survey(file: DataFile) -> None:
    file.layout_number += 1
    file.state, file.survey_data, file.problem = FileState.READING, None, ""


@transaction.atomic
def forget_file(file: DataFile) -> None:
    """Delete the file's row, and its bytes unless another of the project's files has them.

    The caller must know that no run is still reading the file.
    """
    file.delete()
    if not file.project.files.filter(hash=file.hash).exists():
        transaction.on_commit(lambda: file.project.store.delete(file.hash), robust=True)
