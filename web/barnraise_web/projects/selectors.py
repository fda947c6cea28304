"""This module says who can see and change which project."""

from collections.abc import Sequence

from django.contrib.auth.models import AnonymousUser
from django.db.models import Q, QuerySet

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import User
from barnraise_web.projects.models import Member, Project, Role

Visitor = User | AnonymousUser

PUBLIC = Q(status=Project.Status.APPROVED, owner__is_active=True, deleted_at=None)
"""This filter picks the projects that devices work for, which everyone sees unless private."""

_WHO_HAS = {
    Role.HELPER: "the members",
    Role.EDITOR: "the owner, admins and editors",
    Role.ADMIN: "the owner and admins",
    Role.OWNER: "the owner",
}


def projects_of(account_id: int | None) -> QuerySet[Project]:
    """Return the projects that the account owns or is a member of."""
    joined = Member.objects.filter(account=account_id or 0).values("project")
    return Project.objects.filter(Q(owner=account_id or 0) | Q(pk__in=joined), deleted_at=None)


def people_of(project: Project) -> QuerySet[User]:
    """Return the project's owner and its members."""
    return User.objects.filter(Q(pk=project.owner_id) | Q(pk__in=project.members.values("account")))


def visible_projects(visitor: Visitor) -> QuerySet[Project]:
    """Return the projects that the visitor may see, newest first.

    A project that is private or not approved is seen only by its people and the site's staff.
    """
    projects = Project.objects.select_related("owner").filter(deleted_at=None).order_by("-pk")
    if visitor.is_staff:
        return projects
    listed = PUBLIC & Q(private=False)
    return projects.filter(listed | Q(pk__in=projects_of(visitor.pk)) if visitor.pk else listed)


def get_project(visitor: Visitor, owner: str, slug: str) -> Project:
    if project := visible_projects(visitor).filter(owner__username=owner, slug=slug).first():
        return project
    raise RefusedError(Code.NOT_FOUND, f"There is no project {owner}/{slug} on this site.")


def role_of(visitor: Visitor, project: Project) -> Role | None:
    return roles_of(visitor, [project]).get(project.pk)


def roles_of(visitor: Visitor, projects: Sequence[Project]) -> dict[int, Role]:
    """Return the visitor's role by project id, for the projects in which they have one."""
    owned = {project.pk: Role.OWNER for project in projects if project.owner_id == visitor.pk}
    others = [project for project in projects if project.pk not in owned]
    members = Member.objects.filter(account=visitor.pk, project__in=others) if visitor.pk else ()
    return owned | {member.project_id: Role(member.role) for member in members}


def has_role(visitor: Visitor, project: Project, least: Role) -> bool:
    """Return whether the visitor has at least this role in the project.

    A superuser counts as an admin of every project.
    """
    if visitor.is_superuser and least != Role.OWNER:
        return True
    role = role_of(visitor, project)
    return role is not None and Role.values.index(role) >= Role.values.index(least)


def require_role(visitor: Visitor, project: Project, least: Role) -> None:
    if not has_role(visitor, project, least):
        raise RefusedError(Code.FORBIDDEN, f"Only {_WHO_HAS[least]} of {project.path} can do that.")


def get_project_as(visitor: Visitor, owner: str, slug: str, least: Role) -> Project:
    project = get_project(visitor, owner, slug)
    require_role(visitor, project, least)
    return project


def can_manage(visitor: Visitor, project: Project) -> bool:
    """Return whether the visitor may add files, and start and steer runs."""
    return has_role(visitor, project, Role.EDITOR)


def require_manager(visitor: Visitor, project: Project) -> None:
    require_role(visitor, project, Role.EDITOR)


def require_operator(visitor: Visitor) -> None:
    if not visitor.is_staff:
        raise RefusedError(Code.FORBIDDEN, "Only the site's operators can do that.")


def require_may_add(visitor: Visitor, project: Project) -> None:
    """Refuse to add files or runs unless the visitor is a manager and the project is approved."""
    require_manager(visitor, project)
    require_approved(project)


def require_approved(project: Project) -> None:
    if project.status == Project.Status.PENDING:
        reason = "is awaiting the operator's approval. Try again once its page says Approved."
    elif project.status == Project.Status.REJECTED:
        reason = f"was not approved. {project.status_note or 'Ask the operator why.'}"
    else:
        return
    raise RefusedError(Code.NOT_APPROVED, f"The project {project.path} {reason}")
