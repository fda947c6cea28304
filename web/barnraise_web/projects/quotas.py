"""How much of the site's disk a project may take."""

from django.conf import settings

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.wording import short_bytes
from barnraise_web.projects.models import Project


def room_left(project: Project) -> int:
    """In bytes."""
    limit: int = settings.MAX_UPLOAD_BYTES
    return limit


def require_room(project: Project, size: int) -> None:
    if size > (left := room_left(project)):
        raise RefusedError(
            Code.TOO_LARGE, f"That needs {short_bytes(size)}, and {short_bytes(left)} is left."
        )
