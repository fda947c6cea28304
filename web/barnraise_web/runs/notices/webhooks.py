"""This module adds and removes webhooks, and orders their deliveries."""

import base64
import ipaddress
import re
import secrets
from contextlib import suppress

import httpx
from django.conf import settings
from django.db import transaction
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.members import Notice, NoticeData
from barnraise_web.accounts.models import User
from barnraise_web.infra import jobs
from barnraise_web.infra.outbound import is_allowed
from barnraise_web.infra.rates import Rate
from barnraise_web.projects.models import Project, Role
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_approved, require_role
from barnraise_web.runs.notices.delivering import SECRET_PREFIX, TEST
from barnraise_web.runs.notices.models import MAX_URL_LENGTH, Delivery, Webhook

MAX_WEBHOOKS = 5
KEPT_DELIVERIES = 20
_TESTS = Rate("tests of webhooks", 20, 600)


@transaction.atomic
def add(user: User, project: Project, url: str) -> Webhook:
    require_role(user, project, Role.ADMIN)
    require_approved(project)
    _check_address(url)
    if project.webhooks.count() >= MAX_WEBHOOKS:
        raise RefusedError(
            Code.TOO_LARGE, f"A project can have {MAX_WEBHOOKS} webhooks. Remove one first."
        )
    webhook = Webhook(project=project, url=url, added_by=user)
    webhook.secret = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    webhook.save()
    log(user, f"Added a webhook to {webhook}.", project)
    return webhook


@transaction.atomic
def remove(user: User, project: Project, webhook_id: int) -> None:
    discard(user, get_webhook(user, project, webhook_id))


def discard(user: User, webhook: Webhook) -> None:
    log(user, f"Removed the webhook to {webhook}.", webhook.project)
    webhook.delete()


@transaction.atomic
def send_test(user: User, project: Project, webhook_id: int) -> None:
    webhook = get_webhook(user, project, webhook_id)
    require_approved(project)
    _TESTS.spend(user.pk)
    url = settings.PUBLIC_URL + project.get_absolute_url()
    data = NoticeData(project=project.path, text=f"{user} sent a test.", url=url)
    _order(webhook, Notice(type=TEST, timestamp=timezone.now(), data=data))


def call_webhooks(project: Project, notice: Notice) -> None:
    for webhook in project.webhooks.filter(created_at__lte=notice.timestamp):
        _order(webhook, notice)


def _order(webhook: Webhook, notice: Notice) -> None:
    delivery = webhook.deliveries.create(kind=notice.type, body=notice.model_dump_json())
    jobs.enqueue("deliver", delivery.pk)
    older = webhook.deliveries.exclude(pk__in=webhook.deliveries.all()[:KEPT_DELIVERIES])
    older.exclude(state=Delivery.State.PENDING).delete()


def get_webhook(user: User, project: Project, webhook_id: int) -> Webhook:
    require_role(user, project, Role.ADMIN)
    if webhook := project.webhooks.filter(pk=webhook_id).first():
        return webhook
    raise RefusedError(Code.NOT_FOUND, "The project has no such webhook.")


def _check_address(text: str) -> None:
    """Refuse an address that is malformed, or whose host is a forbidden IP address.

    This check only gives a quick answer. Where a name leads is checked at each delivery, since that
    can change.
    """
    if not (host := _host_in(text)):
        raise RefusedError(
            Code.INVALID,
            f"Give an address such as https://example.org/hook, of up to {MAX_URL_LENGTH:,} "
            "characters, with no spaces and no user or password.",
        )
    with suppress(ValueError):
        if not is_allowed(ipaddress.ip_address(host)):
            raise RefusedError(
                Code.FORBIDDEN,
                f"{host} is on the site's own network or a private one. Give a public address.",
            )


def _host_in(text: str) -> str | None:
    if len(text) > MAX_URL_LENGTH or " " in text or not text.isprintable():
        return None
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and not url.userinfo and 0 < (url.port or 1) < 2**16:
            return url.host if re.fullmatch(rb"[\w.:-]+", url.raw_host) else None
    return None
