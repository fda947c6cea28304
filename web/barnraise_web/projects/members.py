"""This module changes who is in a project, and in which role.

Views make these changes through `access_changes`.
"""

from django.db import transaction
from django.db.models import QuerySet

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import User
from barnraise_web.projects.models import Member, Project, Role
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_role


def members_of(project: Project) -> QuerySet[Member]:
    return project.members.select_related("account").order_by("account__username")


@transaction.atomic
def set_role(user: User, project: Project, username: str, role: Role) -> Member:
    require_role(user, project, Role.ADMIN)
    member = _get_member(project, username)
    if role != member.role:
        log(user, f"Changed the role of {member} from {member.role} to {role}.", project)
        member.role = role
        member.save(update_fields=["role"])
    return member


@transaction.atomic
def remove(user: User, project: Project, username: str) -> Member:
    """Remove a member from the project. That takes an admin, but any member can leave."""
    leaving = username.lower() == user.username.lower()
    require_role(user, project, Role.HELPER if leaving else Role.ADMIN)
    member = _get_member(project, username)
    log(user, "Left the project." if leaving else f"Removed {member}.", project)
    member.delete()
    return member


def _get_member(project: Project, username: str) -> Member:
    if member := members_of(project).filter(account__username__iexact=username).first():
        return member
    if username.lower() == project.owner.username.lower():
        raise RefusedError(
            Code.WRONG_STATE, "The owner cannot leave, be removed or take another role."
        )
    raise RefusedError(Code.NOT_FOUND, f"{project.path} has no member named {username}.")
