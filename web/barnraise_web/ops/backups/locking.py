"""This module closes a restored site, until each owner opens their part of it again.

A backup cannot know which tokens were revoked after it, or which runs were made private. So none of
its tokens is trusted, and nothing is public, until its owner has said so anew.
"""

from datetime import datetime

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db.models import Q
from django.utils import timezone

from barnraise_web.accounts import mail
from barnraise_web.accounts.models import Device, LinkRequest, SignupLink, Token, User
from barnraise_web.accounts.tabs import void_tokens
from barnraise_web.projects.models import Invitation, Project
from barnraise_web.projects.oversight import log
from barnraise_web.runs.models import Run

_ADVICE = """\
Whatever you changed or deleted after that is as it was before, including your password and your
projects' members and webhooks. So that nothing is open that you have closed since:

- Your projects and runs are private. Each project's log, under Members, says what was open.
- Your tokens have expired.
- Your devices wait until you confirm them on your dashboard.
"""


def lock_down(taken_at: datetime) -> None:
    news = f"The site was restored from a backup of {taken_at:%Y-%m-%d %H:%M} UTC."
    _tell_owners(news)
    _end_tokens()
    for project in Project.objects.filter(deleted_at=None):
        _make_private(project, news)


def _tell_owners(news: str) -> None:
    owners = Q()
    for model in (Project, Device, Token):
        owners |= Q(pk__in=model.objects.values("owner"))
    body = f"{news}\n{_ADVICE}\n{settings.PUBLIC_URL}/dashboard/"
    for address in User.objects.filter(owners, is_active=True).values_list("email", flat=True):
        mail.post(address, "The site was restored from a backup", body)


def _end_tokens() -> None:
    now = timezone.now()
    for model in (Token, LinkRequest, SignupLink, Invitation):
        model.objects.exclude(expires_at__lte=now).update(expires_at=now)
    Session.objects.all().delete()
    linked = Device.objects.filter(revoked_at=None)
    linked.filter(browser="").update(unconfirmed=True)
    void_tokens(linked.exclude(browser=""))  # A tab gets a new token whenever it starts.


def _make_private(project: Project, news: str) -> None:
    runs = project.runs.roots().exclude(access="private").order_by("pk")
    opened = [] if project.private else ["the project was public"]
    opened += [f"run {number} was {access}" for number, access in runs.values_list("pk", "access")]
    if opened:
        log(None, f"{news} Made everything private. At the backup, {', '.join(opened)}.", project)
    Project.objects.filter(pk=project.pk).update(private=True)
    Run.objects.filter(project=project).update(access="private")
