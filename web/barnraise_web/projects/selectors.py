"""Who can see and change which project."""

from django.contrib.auth.models import AnonymousUser
from django.db.models import Q, QuerySet

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import User
from barnraise_web.projects.models import Project

Visitor = User | AnonymousUser

PUBLIC = Q(status=Project.Status.APPROVED, owner__is_active=True)
"""The projects that everyone sees, and that devices work for."""


def visible_projects(visitor: Visitor) -> QuerySet[Project]:
    """Projects that are not public are for their owner and the site's staff."""
    projects = Project.objects.select_related("owner").order_by("-pk")
    if visitor.is_staff:
        return projects
    return projects.filter(PUBLIC | Q(owner_id=visitor.pk))


def get_project(visitor: Visitor, owner: str, slug: str) -> Project:
    if project := visible_projects(visitor).filter(owner__username=owner, slug=slug).first():
        return project
    raise RefusedError(Code.NOT_FOUND, f"There is no project {owner}/{slug} on this site.")


def can_manage(visitor: Visitor, project: Project) -> bool:
    return visitor.pk == project.owner_id or visitor.is_superuser


def require_manager(visitor: Visitor, project: Project) -> None:
    if not can_manage(visitor, project):
        raise RefusedError(Code.FORBIDDEN, f"Only the owner of {project.path} can do that.")


def require_operator(visitor: Visitor) -> None:
    if not visitor.is_staff:
        raise RefusedError(Code.FORBIDDEN, "Only the site's operators can do that.")


def require_may_add(visitor: Visitor, project: Project) -> None:
    """Files and runs are added by a manager, and only to an approved project."""
    require_manager(visitor, project)
    if project.status == Project.Status.PENDING:
        reason = "is awaiting the operator's approval. Try again once its page says Approved."
    elif project.status == Project.Status.REJECTED:
        reason = f"was not approved. {project.status_note or 'Ask the operator why.'}"
    else:
        return
    raise RefusedError(Code.NOT_APPROVED, f"The project {project.path} {reason}")
