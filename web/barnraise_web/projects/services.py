"""This module opens projects and changes their settings."""

import re

from django.conf import settings
from django.db import transaction
from django.utils.text import slugify

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.members import MAX_HUB_TOKEN_LENGTH, ProjectChange
from barnraise.protocol.resources import NewProject
from barnraise_web.accounts.models import User
from barnraise_web.infra.names import numbered
from barnraise_web.projects.models import Project, Role
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_role

MAX_PROJECTS = 200


def may_open_project(user: User) -> bool:
    return user.is_staff or settings.PROJECT_POLICY != "staff"


@transaction.atomic
def create_project(owner: User, new: NewProject) -> Project:
    if not may_open_project(owner):
        raise RefusedError(
            Code.FORBIDDEN, "Only staff can open projects on this site. Ask the operator."
        )
    slugs = set(owner.projects.filter(deleted_at=None).values_list("slug", flat=True))
    if len(slugs) >= MAX_PROJECTS:
        raise RefusedError(Code.TOO_LARGE, f"An account can have {MAX_PROJECTS} projects.")
    stem = slugify(new.name)[:50].strip("-") or "project"
    trusted = owner.is_staff or settings.PROJECT_POLICY == "open"
    return owner.projects.create(
        slug=next(slug for slug in numbered(stem) if slug not in slugs),
        name=new.name,
        description=new.description,
        private=new.private,
        status=Project.Status.APPROVED if trusted else Project.Status.PENDING,
    )


@transaction.atomic
def change_project(user: User, project: Project, change: ProjectChange) -> None:
    """Change the project's settings.

    Its address and its approval stay as they are. Views make this change through `access_changes`.
    """
    require_role(user, project, Role.ADMIN)
    fields = change.model_dump(exclude_none=True, exclude={"hub_token"})
    if change.hub_token is not None:
        project.hub_token = token = _checked_hub_token(change.hub_token)
        fields["sealed_hub_token"] = project.sealed_hub_token
        log(user, f"{'Set' if token else 'Removed'} the Hugging Face token.", project)
    if change.private not in (None, project.private):
        log(user, f"Made the project {'private' if change.private else 'public'}.", project)
    if change.name not in (None, project.name):
        log(user, f"Renamed the project to {change.name}.", project)
    Project.objects.filter(pk=project.pk, deleted_at=None).update(**fields)
    project.refresh_from_db()


def _checked_hub_token(text: str) -> str:
    """Return the Hugging Face token, stripped, or refuse one that cannot be sent in a header."""
    if not re.fullmatch(rf"[!-~]{{0,{MAX_HUB_TOKEN_LENGTH}}}", token := text.strip()):
        raise RefusedError(
            Code.INVALID,
            f"A Hugging Face token has up to {MAX_HUB_TOKEN_LENGTH} ASCII characters and no "
            "spaces. Copy it again from your settings there.",
        )
    return token
