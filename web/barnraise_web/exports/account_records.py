"""This module gathers all that the site keeps about a person.

Each exported field is listed by name, so a new secret cannot slip in.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.db.models import Q, QuerySet

from barnraise_web.accounts.models import User
from barnraise_web.audits.models import Audit, Inspection
from barnraise_web.credit.selectors import own_records
from barnraise_web.devices.models import Agent, Energy
from barnraise_web.inference.serving.models import Fee
from barnraise_web.projects.invitations import invitations_to
from barnraise_web.projects.models import Action, Invitation, Member, Report
from barnraise_web.runs.models import Hand, Lease, Participant
from barnraise_web.runs.notices.models import Subscription, Webhook

Record = dict[str, Any]

ROWS_AT_ONCE = 1_000
_ACCOUNT = "username alias first_name last_name email date_joined last_login is_staff storage_mb"
_PROJECT = {"owner": "project__owner__username", "project": "project__slug"}


def profile_of(account: User) -> Record:
    return {name: getattr(account, name) for name in _ACCOUNT.split()}


def records_of(account: User) -> dict[str, Iterable[Record]]:
    """Return the account's records, by kind.

    Runs appear by number alone, since the account may no longer be allowed to see them.
    """
    invitations = Q(invited_by=account) | Q(pk__in=invitations_to(account).values("pk"))
    return {
        "addresses": _rows(EmailAddress.objects.filter(user=account), "email verified primary"),
        "providers": _rows(
            SocialAccount.objects.filter(user=account), "provider uid extra_data date_joined"
        ),
        "second_factors": _rows(
            Authenticator.objects.filter(user=account), "type created_at last_used_at"
        ),
        "tokens": _rows(account.tokens.all(), "name kind scope created_at expires_at"),
        "devices": _rows(
            account.devices.all(), "id name slot kind hardware created_at present_until revoked_at"
        ),
        "agents": _rows(
            Agent.objects.filter(device__owner=account),
            "device settings reason polling settings_mistake month_bytes",
        ),
        "energy": _rows(
            Energy.objects.filter(device__owner=account),
            "device run measured_joules estimated_joules",
        ),
        "projects": _rows(
            account.projects.filter(deleted_at=None),
            "slug name description status private created_at",
        ),
        "memberships": _rows(
            Member.objects.filter(account=account, project__deleted_at=None), "role", **_PROJECT
        ),
        "invitations": _rows(
            Invitation.objects.filter(invitations),
            "email role expires_at",
            account="account__username",
            invited_by="invited_by__username",
            **_PROJECT,
        ),
        "subscriptions": _rows(
            Subscription.objects.filter(account=account), "created_at", **_PROJECT
        ),
        "webhooks": _rows(Webhook.objects.filter(added_by=account), "created_at", **_PROJECT),
        "reports": _rows(Report.objects.filter(reporter=account), "text created_at closed_at"),
        "actions": _rows(Action.objects.filter(actor=account), "text created_at", run="run_number"),
        **_work_of(account),
        **own_records(account),
    }


def _work_of(account: User) -> dict[str, Iterable[Record]]:
    # An open audit would tell a cheat which lease was drawn.
    audits = Audit.objects.filter(author__owner=account, closed_at__isnull=False)
    reported = {name: f"update__{name}" for name in ("steps", "seconds", "loss", "received_at")}
    return {
        "runs": _rows(
            Participant.objects.filter(device__owner=account),
            "run device tokens steps_per_second seconds_per_byte",
        ),
        "leases": _rows(
            Lease.objects.filter(device__owner=account),
            "id run device issued_at state",
            outcome="update__state",
            **reported,
        ),
        "crews": _rows(Hand.objects.filter(device__owner=account), "lease device share"),
        "fees": _rows(Fee.objects.filter(account=account), "run kind day millicredits"),
        "errands": _rows(Inspection.objects.filter(device__owner=account), "run device created_at"),
        "audits": _rows(audits, "run closed_at finding overturned", lease="update__lease"),
        "verdicts": _rows(
            account.verdicts.all(), "id device created_at fraud bans reason appeal answer reversed"
        ),
    }


def _rows(rows: QuerySet[Any], fields: str, **renamed: str) -> Iterator[Record]:
    """Yield the given fields of each row as a record.

    Each batch has its own query, so that no cursor stays open during a slow download.
    """
    names = {name: name for name in fields.split()} | renamed
    listed = rows.order_by("pk").values_list("pk", *names.values())
    rest = listed
    while batch := list(rest[:ROWS_AT_ONCE]):
        yield from (dict(zip(names, row[1:], strict=True)) for row in batch)
        rest = listed.filter(pk__gt=batch[-1][0])
