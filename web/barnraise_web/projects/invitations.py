"""This module invites people to a project, and takes their answers."""

import secrets
from datetime import timedelta

from allauth.account.models import EmailAddress
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.members import NewInvitation
from barnraise_web.accounts import mail
from barnraise_web.accounts.models import User
from barnraise_web.accounts.tokens import hash_token
from barnraise_web.infra.rates import Rate
from barnraise_web.projects.models import Invitation, Project, Role
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_approved, require_role, role_of

MAX_MEMBERS = 1_000
LIFETIME = timedelta(days=14)
_SENT = Rate("invitations", 200, 86_400)
_GONE = "There is no such invitation. It may have been used, withdrawn or left to expire."


def waiting() -> QuerySet[Invitation]:
    unexpired = Invitation.objects.filter(expires_at__gt=timezone.now())
    return unexpired.select_related("project__owner", "account", "invited_by")


def invitations_to(user: User) -> QuerySet[Invitation]:
    """Return the invitations that wait for the user's account, or for its confirmed addresses.

    Anyone can sign up with any address, so only one that was confirmed counts.
    """
    confirmed = EmailAddress.objects.filter(user=user, verified=True).values("email")
    return waiting().filter(Q(account=user) | Q(email__in=confirmed))


def get_invitation(user: User, invitation_id: int) -> Invitation:
    if invitation := invitations_to(user).filter(pk=invitation_id).first():
        return invitation
    raise RefusedError(Code.NOT_FOUND, _GONE)


def follow_link(user: User, key: str) -> Invitation:
    if not (invitation := waiting().filter(key_hash=hash_token(key)).first()):
        raise RefusedError(Code.NOT_FOUND, _GONE)
    if invitation.account not in (None, user):
        raise RefusedError(Code.FORBIDDEN, "This invitation is for another account. Sign in as it.")
    return invitation


@transaction.atomic
def invite(user: User, project: Project, new: NewInvitation, site_url: str) -> Invitation:
    """Invite an account or an email address to the project, and mail the link.

    Inviting the same one again replaces the invitation, and its link.
    """
    require_role(user, project, Role.ADMIN)
    require_approved(project)
    account, email = _invitee(project, new.to)
    replaced = Q(account=account, email=email) | Q(expires_at__lte=timezone.now())
    project.invitations.filter(replaced).delete()
    if project.members.count() + project.invitations.count() >= MAX_MEMBERS:
        raise RefusedError(
            Code.TOO_LARGE,
            f"A project can have {MAX_MEMBERS:,} members and invitations. Remove one first.",
        )
    _SENT.spend(user.pk)
    key = secrets.token_urlsafe(32)
    invitation = project.invitations.create(
        account=account,
        email=email,
        role=new.role,
        invited_by=user,
        key_hash=hash_token(key),
        expires_at=timezone.now() + LIFETIME,
    )
    log(user, f"Invited {invitation} as {new.role}.", project)
    mail.post(
        account.email if account else email,
        f"{user} invites you to {project.path}",
        f"{user} invites you to join the project {project.path} as {new.role}.\n\n"
        f"Accept or decline here:\n{site_url}/invitations/{key}/\n\n"
        f"The link works once, within {LIFETIME.days} days. If you do not know {user}, ignore it.",
    )
    return invitation


@transaction.atomic
def withdraw(user: User, project: Project, invitation_id: int) -> Invitation:
    require_role(user, project, Role.ADMIN)
    if not (invitation := project.invitations.filter(pk=invitation_id).first()):
        raise RefusedError(Code.NOT_FOUND, _GONE)
    project.invitations.filter(pk=invitation_id).delete()
    log(user, f"Withdrew the invitation of {invitation}.", project)
    return invitation


@transaction.atomic
def answer(user: User, invitation: Invitation, accept: bool) -> None:
    """Accept or decline an invitation, which must come from `get_invitation` or `follow_link`."""
    project = invitation.project
    if accept and role_of(user, project):
        raise RefusedError(
            Code.WRONG_STATE,
            f"You are in {project.path} already. Decline this, or sign in as whoever it is for.",
        )
    if not waiting().filter(pk=invitation.pk).delete()[0]:
        raise RefusedError(Code.NOT_FOUND, _GONE)
    if accept:
        project.members.create(account=user, role=invitation.role)
        # Or a member who is removed could come back by a second one.
        invitations_to(user).filter(project=project).delete()
        sent = "" if invitation.account else f", sent to {invitation.email}"
        how = f"by the invitation of {invitation.invited_by}{sent}"
        log(user, f"Joined as {invitation.role}, {how}.", project)
    else:  # Declining does not tell the project whose address it is.
        log(invitation.account, f"The invitation of {invitation} was declined.", project)


def _invitee(project: Project, to: str) -> tuple[User | None, str]:
    """Return the account that `to` names and an empty address, or None and the email address.

    An address is never looked up, so inviting one does not reveal who has an account.
    """
    if "@" in to:
        try:
            validate_email(to)
        except ValidationError:
            raise RefusedError(Code.INVALID, f"{to} is not an email address.") from None
        return None, to.lower()
    people = User.objects.filter(is_active=True, guest=False)
    if not (account := people.filter(username__iexact=to).first()):
        raise RefusedError(
            Code.NOT_FOUND, f"No account is named {to}. Check it, or give an email address."
        )
    if role_of(account, project):
        raise RefusedError(Code.DUPLICATE, f"{account} is in the project already.")
    return account, ""
