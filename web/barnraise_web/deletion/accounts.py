"""This module deletes an account.

The account's row stays, nameless, because the history and the ledger point at it. Its updates,
audits, verdicts and held credit stay too, so an audit or a heal goes on as if it were there.
"""

from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import Q, QuerySet

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts import services as accounts
from barnraise_web.accounts.aliases import new_label
from barnraise_web.accounts.models import OutgoingMail, SignupLink, User
from barnraise_web.accounts.teams import services as teams
from barnraise_web.audits.models import Referee
from barnraise_web.coordinator import access_changes, dispatch
from barnraise_web.deletion.logs import scrub_logs
from barnraise_web.devices.models import Agent
from barnraise_web.projects.models import Invitation, Member, Project, Report
from barnraise_web.runs.notices.models import Subscription, Webhook


def owned_projects(account: User) -> QuerySet[Project]:
    return account.projects.filter(deleted_at=None).order_by("slug")


def delete_account(user: User, confirmation: str) -> None:
    with transaction.atomic():
        account = User.objects.select_for_update(no_key=True).get(pk=user.pk)
        if project := owned_projects(account).first():
            raise RefusedError(
                Code.WRONG_STATE,
                f"You own {project.path}. Delete it first, or ask the operator to hand it on.",
            )
        if confirmation.strip() != account.username:
            raise RefusedError(
                Code.INVALID, f"Nothing was deleted. To confirm, give {account.username}."
            )
        _leave_projects(account)
        teams.forget(account)
        scrub_logs(account)
        _retire_devices(account)
        _forget_person(account)
    _end_sessions(account)


def _leave_projects(account: User) -> None:
    for member in Member.objects.filter(account=account).select_related("project"):
        access_changes.remove_member(account, member.project, account.username)
    Subscription.objects.filter(account=account).delete()
    Webhook.objects.filter(added_by=account).delete()
    Report.objects.filter(reporter=account).update(reporter=None)


def _retire_devices(account: User) -> None:
    for device in account.devices.filter(revoked_at=None):
        accounts.revoke_device(device)
        dispatch.leave(device)
    Referee.objects.filter(device__owner=account).delete()
    Agent.objects.filter(device__owner=account).delete()  # Energy stays, in the runs' totals.
    account.devices.update(name="deleted", slot="", hardware="", browser="")


def _forget_person(account: User) -> None:
    addresses = EmailAddress.objects.filter(user=account)
    # Anyone can add any address, so the mail for an unconfirmed one may be somebody else's.
    confirmed = addresses.filter(verified=True).values("email")
    theirs = Q(account=account) | Q(invited_by=account) | Q(email__in=confirmed)
    Invitation.objects.filter(theirs).delete()
    OutgoingMail.objects.filter(to__in=confirmed).delete()
    SignupLink.objects.filter(email__in=confirmed).delete()
    SocialAccount.objects.filter(user=account).delete()
    for rows in (addresses, account.tokens.all(), Authenticator.objects.filter(user=account)):
        rows.delete()
    account.verdicts.filter(answered_at=None).update(appealed_at=None)
    account.verdicts.update(appeal="", answer="")
    account.groups.clear()
    account.user_permissions.clear()
    # Two labels, or what it did as a member would be tied to what it did as a volunteer.
    account.username, account.alias = new_label("Deleted"), account.alias or new_label("Volunteer")
    account.email = account.first_name = account.last_name = ""
    account.is_active = account.is_staff = account.is_superuser = False
    account.last_login = account.storage_mb = None
    account.set_unusable_password()
    account.save()


def _end_sessions(account: User) -> None:
    """Delete the account's sessions.

    They stopped working when the password was removed, but they still hold the name that the person
    signed in with.
    """
    sessions, own = Session.objects.iterator(), str(account.pk)
    for key in [each.pk for each in sessions if each.get_decoded().get(SESSION_KEY) == own]:
        Session.objects.filter(pk=key).delete()
