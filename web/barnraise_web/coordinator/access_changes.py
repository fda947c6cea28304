"""This module makes changes that can take access away, and undoes all that rested on it."""

from django.db import transaction
from django.db.models import QuerySet

from barnraise.protocol.members import ProjectChange
from barnraise.protocol.sockets import RunEnded
from barnraise_web.accounts.models import Device, User
from barnraise_web.audits.services import inspections
from barnraise_web.coordinator import dispatch
from barnraise_web.infra import events
from barnraise_web.projects import members, services
from barnraise_web.projects.models import Member, Project, Role
from barnraise_web.projects.selectors import people_of
from barnraise_web.runs.models import Participant
from barnraise_web.runs.notices import webhooks


@transaction.atomic
def change_project(user: User, project: Project, change: ProjectChange) -> None:
    services.change_project(user, project, change)
    _shut_out_strangers(project)


@transaction.atomic
def set_role(user: User, project: Project, username: str, role: Role) -> Member:
    member = members.set_role(user, project, username, role)
    if role != Role.ADMIN:
        _undo_powers(user, project, member.account)
    return member


@transaction.atomic
def remove_member(user: User, project: Project, username: str) -> Member:
    member = members.remove(user, project, username)
    _undo_powers(user, project, member.account)
    project.subscriptions.filter(account=member.account).delete()
    _shut_out_strangers(project)
    return member


def send_away(participants: QuerySet[Participant]) -> None:
    """Make the participants' devices stop, give their leases back, and ask for other work."""
    for place in participants.exclude(stage=Participant.Stage.LEFT).select_related("device"):
        dispatch.leave(place.device)
        events.tell([events.device_group(place.device_id)], RunEnded(run=place.run_id))


def _undo_powers(user: User, project: Project, account: User) -> None:
    """Remove the invitations, referees and webhooks of an account that is no longer an admin.

    What an admin set up could otherwise let them back in, or keep them informed.
    """
    project.invitations.filter(invited_by=account).delete()
    project.referees.filter(device__owner=account).delete()
    for webhook in project.webhooks.filter(added_by=account):
        webhooks.discard(user, webhook)


def _shut_out_strangers(project: Project) -> None:
    closed = project.runs.all() if project.private else project.runs.exclude(access="open")
    outside = Device.objects.exclude(owner__in=people_of(project))
    send_away(Participant.objects.filter(run__in=closed, device__in=outside))
    for inspection in inspections.waiting().filter(run__in=closed, device__in=outside):
        if not inspections.may_keep(inspection):
            inspections.take_back(inspection)
    for run_id in closed.values_list("pk", flat=True):
        events.changed(events.run_group(run_id))  # Each page's socket then checks its access.
