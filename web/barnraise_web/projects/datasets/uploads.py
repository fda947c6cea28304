"""This module takes uploads that come in pieces.

Every call is safe to repeat, and to make twice at once. That holds even for two processes that do
not take turns, because a bucket keeps each piece apart.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from filelock import FileLock, Timeout

from barnraise.data.reading import check_head
from barnraise.data.text import HEAD_BYTES
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.files import MAX_PIECE_BYTES, NewUpload
from barnraise.protocol.wording import bytes_apart
from barnraise_web.accounts.models import User
from barnraise_web.infra.blobs import Readable
from barnraise_web.infra.drafts import KEPT_FOR, Draft
from barnraise_web.infra.storage import storage
from barnraise_web.projects.datasets.models import Upload
from barnraise_web.projects.datasets.services import check_name, keep_file, require_place
from barnraise_web.projects.datasets.surveys import request_survey
from barnraise_web.projects.models import Project
from barnraise_web.projects.quotas import require_room
from barnraise_web.projects.selectors import require_manager, require_may_add

MAX_UNFINISHED = 20
_TURN_SECONDS = 300  # Whoever has the turn may be hashing the whole file.


def begin_upload(user: User, project: Project, new: NewUpload) -> Upload:
    """Return a new upload, or the one that was already begun for the same file."""
    require_may_add(user, project)
    check_name(new.name)
    if not new.size:
        check_head(b"", new.name)
    known = project.files.filter(hash=new.hash).first() if new.hash else None
    same = {"name": new.name, "size": new.size, "key": new.key}
    if not known and not project.uploads.filter(**same).exists():
        _require_size(project, new)
    with transaction.atomic():
        if not (upload := project.uploads.filter(**same).first()):
            if not known:
                _require_places(project)
            upload = project.uploads.create(**same, hash=new.hash or "", file=known)
    if not upload.file:  # The site may have stopped while finishing it.
        with _turn(upload):
            _finish_if_whole(upload, Draft(upload.draft))
    return upload


def add_piece(user: User, project: Project, upload_id: UUID, offset: int, body: Readable) -> Upload:
    """Add a piece to an upload, and finish the upload if it is then whole.

    Any part of the piece that is there already is skipped.
    """
    require_may_add(user, project)
    if not (upload := project.uploads.filter(pk=upload_id).first()):
        raise _gone()
    piece = body.read(MAX_PIECE_BYTES + 1)
    if not 0 < len(piece) <= MAX_PIECE_BYTES or offset + len(piece) > upload.size:
        raise RefusedError(
            Code.INVALID,
            f"A piece has 1 to {MAX_PIECE_BYTES:,} bytes, and ends within the {upload.size:,} "
            f"of {upload.name}.",
        )
    with _turn(upload):
        received = (draft := Draft(upload.draft)).size
        if _is_finished(upload):
            return upload
        if offset > received:
            raise RefusedError(
                Code.WRONG_STATE, f"The site has {received:,} bytes of {upload.name}. Go on there."
            )
        if fresh := draft.new_part(offset, piece):
            _append(upload, draft, fresh)
        _finish_if_whole(upload, draft)
    return upload


def discard_upload(user: User, project: Project, upload_id: UUID) -> None:
    require_manager(user, project)
    for upload in project.uploads.filter(pk=upload_id):
        with suppress(RefusedError), _turn(upload):
            _drop(upload)


def expire_uploads() -> None:
    for upload in Upload.objects.filter(touched_at__lt=timezone.now() - KEPT_FOR):
        with suppress(RefusedError), _turn(upload):
            if upload.touched_at < timezone.now() - KEPT_FOR:
                _drop(upload)


def _require_size(project: Project, new: NewUpload) -> None:
    if new.size > settings.MAX_UPLOAD_BYTES:
        has, most = bytes_apart(new.size, settings.MAX_UPLOAD_BYTES)
        raise RefusedError(
            Code.TOO_LARGE,
            f"{new.name} has {has}, and the limit is {most}. Split it, or ask the operator.",
        )
    require_room(project, new.size)


def _require_places(project: Project) -> None:
    require_place(project)
    if project.uploads.filter(file=None).count() >= MAX_UNFINISHED:
        raise RefusedError(
            Code.TOO_LARGE,
            f"A project can have {MAX_UNFINISHED} unfinished uploads. "
            "Finish one, or discard one on the project's page.",
        )


@contextmanager
def _turn(upload: Upload) -> Iterator[None]:
    """Hold the upload's lock file, so that it has one writer here, and refresh its row.

    The database's lock is not used, since SQLite's would stall the whole site.
    """
    lock = settings.DATA_DIR / "locks" / f"upload-{upload.pk}"
    rows = Upload.objects.filter(pk=upload.pk)
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(lock, timeout=_TURN_SECONDS):
            upload.refresh_from_db(fields=["file", "touched_at"])
            yield
    except Upload.DoesNotExist:
        raise _gone() from None
    except Timeout:
        raise RefusedError(Code.WRONG_STATE, f"{upload.name} is busy. Try again.") from None
    finally:
        if not rows.filter(file=None).exists():  # Nobody will write again, so none needs the lock.
            with suppress(OSError):
                lock.unlink()


def _append(upload: Upload, draft: Draft, fresh: bytes) -> None:
    require_room(upload.project, len(fresh))
    if draft.size < min(HEAD_BYTES, upload.size) <= draft.size + len(fresh):
        before = storage().draft_head(draft.key, draft.size) if draft.size else b""
        with _dropped_if_refused(upload):
            check_head((before + fresh)[:HEAD_BYTES], upload.name)
    draft.append(fresh)
    if not Upload.objects.filter(pk=upload.pk, file=None).update(touched_at=timezone.now()):
        draft.delete()  # Another process has finished it, or discarded it.


def _finish_if_whole(upload: Upload, draft: Draft) -> None:
    received = draft.size
    if _is_finished(upload) or received < upload.size:
        return
    try:
        with _dropped_if_refused(upload), draft.taking() as path:
            if path.stat().st_size != upload.size:
                raise FileNotFoundError(f"Pieces of {upload.name} have gone")
            upload.file = keep_file(upload.project, upload.name, path, upload.hash)
            Upload.objects.filter(pk=upload.pk).update(file=upload.file)
            request_survey(upload.file)
    except FileNotFoundError:
        if not _is_finished(upload):
            raise


def _is_finished(upload: Upload) -> bool:
    """Return whether any process has finished the upload.

    That process removes the pieces after it has named the file in the row, so callers ask this
    after they have looked at the pieces.
    """
    upload.refresh_from_db(fields=["file"])
    return bool(upload.file_id)


@contextmanager
def _dropped_if_refused(upload: Upload) -> Iterator[None]:
    try:
        yield
    except RefusedError:
        _drop(upload)
        raise


def _drop(upload: Upload) -> None:
    Draft(upload.draft).delete()
    Upload.objects.filter(pk=upload.pk).delete()


def _gone() -> RefusedError:
    return RefusedError(Code.NOT_FOUND, "The upload was discarded or has expired. Begin it again.")
