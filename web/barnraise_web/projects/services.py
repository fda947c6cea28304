"""Opening projects."""

from django.conf import settings
from django.db import transaction
from django.utils.text import slugify

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import NewProject
from barnraise_web.accounts.models import User
from barnraise_web.projects.models import Project
from barnraise_web.projects.names import numbered
from barnraise_web.projects.selectors import require_manager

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
        slug=next(slug for slug in numbered(stem) if slug not in slugs),
        name=new.name,
        description=new.description,
        status=Project.Status.APPROVED if trusted else Project.Status.PENDING,
    )


def describe_project(user: User, project: Project, new: NewProject) -> None:
    """Its address and its approval stay as they are."""
    require_manager(user, project)
    Project.objects.filter(pk=project.pk).update(name=new.name, description=new.description)
