"""This module sends mail about a project's runs to the members who ask for it."""

from django.conf import settings

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.members import Notice
from barnraise_web.accounts import mail
from barnraise_web.accounts.models import User
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import people_of, role_of
from barnraise_web.runs.notices.models import Event


def subscribe(user: User, project: Project, wanted: bool) -> None:
    if not role_of(user, project):
        raise RefusedError(Code.FORBIDDEN, f"Only the members of {project.path} get its mail.")
    if not wanted:
        project.subscriptions.filter(account=user).delete()
    elif user.email:
        project.subscriptions.get_or_create(account=user)
    else:
        raise RefusedError(Code.WRONG_STATE, "Your account has no email address. Add one first.")


def mail_subscribers(project: Project, notice: Notice) -> None:
    data, happened = notice.data, Event.Kind(notice.type).label
    body = (
        f"The run {data.name} of {data.project} {happened}.\n\n{data.text}\n\n{data.url}\n\n"
        f"You asked for this mail. Turn it off at "
        f"{settings.PUBLIC_URL}{project.get_absolute_url()}members/"
    )
    asked = project.subscriptions.filter(created_at__lte=notice.timestamp).values("account")
    for account in people_of(project).filter(pk__in=asked, is_active=True):
        mail.post(account.email, f"{data.project}: {data.name} {happened}", body)
