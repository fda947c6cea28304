"""This module decides who may sign up on a site where sign-up is not open.

An address is proved before its account exists: by a link that was sent to it, or by the provider's
word. So nobody who was not let in ever holds a name, a session or a token.
"""

import secrets
from collections.abc import Iterable
from datetime import timedelta

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.members import MAX_ADDRESS_LENGTH
from barnraise_web.accounts import mail
from barnraise_web.accounts.models import SignupLink
from barnraise_web.accounts.tokens import hash_token
from barnraise_web.infra.rates import Rate

LIFETIME = timedelta(days=14)
ASKED_BY_ADDRESS = Rate("requests from this address", 2 * settings.CROWD, 3_600)
ASKED_BY_MAILBOX = Rate("links for this mailbox", 3, 3_600)
_SESSION_KEY = "signup_link"


def is_open() -> bool:
    return bool(settings.SIGNUP_POLICY == "open")


@transaction.atomic
def invite(email: str, site_url: str, by_operator: bool = True) -> tuple[SignupLink, str]:
    """Invite an address to sign up, and mail it the link. Return the new row and the link."""
    email, key = _checked(email), secrets.token_urlsafe(32)
    SignupLink.objects.filter(expires_at__lte=timezone.now()).delete()
    row = SignupLink.objects.create(
        email=email,
        key_hash=hash_token(key),
        by_operator=by_operator,
        expires_at=timezone.now() + LIFETIME,
    )
    link = site_url + reverse("pages:signup_link", args=[key])
    mail.post(
        email,
        "Your link for signing up",
        f"Make your account here:\n{link}\n\n"
        f"The link works once, within {LIFETIME.days} days. If you did not expect it, ignore it.",
    )
    return row, link


def ask(email: str, site_url: str, client: str) -> None:
    """Mail a sign-up link to a visitor who gives an address at one of the site's domains."""
    ASKED_BY_ADDRESS.spend(client)
    if not _is_at_our_domains(email := _checked(email)):
        domains = " or ".join(settings.SIGNUP_DOMAINS)
        raise RefusedError(Code.INVALID, f"Give an address at {domains}.")
    ASKED_BY_MAILBOX.spend(hash_token(email))
    invite(email, site_url, by_operator=False)


def follow_link(request: HttpRequest, key: str) -> None:
    """Note in the session that the visitor followed a sign-up link, or refuse a stale link.

    Following a link does not use it up, since mail scanners open links.
    """
    if not _valid(SignupLink.objects.filter(key_hash=hash_token(key))):
        raise RefusedError(
            Code.NOT_FOUND, "This link has been used, withdrawn or left to expire. Ask for another."
        )
    request.session[_SESSION_KEY] = hash_token(key)


def admitted_address(request: HttpRequest, vouched: Iterable[str] = ()) -> str | None:
    """Return the email address that lets this visitor sign up, or None.

    The address of a link that the visitor followed comes first. Failing that, an address that is
    `vouched` for counts if it is at one of the site's domains, or has a valid link.
    """
    key_hash = request.session.get(_SESSION_KEY)
    if key_hash and (followed := _valid(SignupLink.objects.filter(key_hash=key_hash))):
        return followed.email
    for email in map(str.lower, filter(str.isascii, vouched)):
        if _is_at_our_domains(email) or _valid(SignupLink.objects.filter(email=email)):
            return email
    return None


def use_up(email: str) -> None:
    """Delete the address's sign-up links, so that a second sign-up by one link finds it gone.

    An address that has no link is refused, unless it is at one of the site's domains.
    """
    if not SignupLink.objects.filter(email=email).delete()[0] and not _is_at_our_domains(email):
        raise RefusedError(Code.FORBIDDEN, "This invitation has been used or withdrawn.")


def _valid(links: QuerySet[SignupLink]) -> SignupLink | None:
    """Return the first of the links that is still valid, or None.

    A link that a visitor asked for lapses if their domain is no longer listed.
    """
    waiting = links.filter(expires_at__gt=timezone.now())
    return next((a for a in waiting if a.by_operator or _is_at_our_domains(a.email)), None)


def _is_at_our_domains(email: str) -> bool:
    name, _, domain = email.partition("@")
    # Some mail servers read these as a route to another domain.
    return domain in settings.SIGNUP_DOMAINS and not set(name) & set('"%!')


def _checked(email: str) -> str:
    try:
        validate_email(email := email.strip().lower())
        if len(email) <= MAX_ADDRESS_LENGTH:
            return email
    except ValidationError:
        pass
    raise RefusedError(Code.INVALID, "That is not an email address.")
