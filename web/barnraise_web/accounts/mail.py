"""This module sends mail once its transaction commits, so no request waits for a mail server."""

import logging
import smtplib
from datetime import timedelta

from django.conf import settings
from django.core.mail import send_mail
from django.utils import timezone

from barnraise.protocol.wording import printable
from barnraise_web.accounts.models import OutgoingMail
from barnraise_web.infra import jobs

_PATIENCE = timedelta(days=1)
_RETRY_SECONDS = 300

logger = logging.getLogger(__name__)


def post(to: str, subject: str, body: str) -> None:
    """Queue a plain-text mail, unless the address is empty.

    The text is made printable, since it may be printed on the operator's terminal.
    """
    if to:
        line = printable(" ".join(subject.split()))
        jobs.enqueue(
            "mail", OutgoingMail.objects.create(to=to, subject=line, body=printable(body)).pk
        )


@jobs.handler("mail", at_once=1)
def send(message_id: str) -> None:
    message = OutgoingMail.objects.get(pk=message_id)
    subject = settings.ACCOUNT_EMAIL_SUBJECT_PREFIX + message.subject
    try:
        send_mail(subject, message.body, None, [message.to])
    except (OSError, ValueError) as error:
        logger.warning("Mail to %s could not be sent: %s", message.to, error)
        if _may_pass(error) and timezone.now() - message.created_at < _PATIENCE:
            raise jobs.NotYetError(_RETRY_SECONDS) from None
    message.delete()


def _may_pass(error: Exception) -> bool:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return all(code < 500 for code, _ in error.recipients.values())
    return isinstance(error, OSError)
