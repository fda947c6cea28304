"""This module supplies the pages for signing up and in with the site's rules and the guest."""

from dataclasses import dataclass

from allauth.account.internal.flows.manage_email import can_mark_as_primary
from allauth.account.models import EmailAddress
from django import template
from django.conf import settings
from django.http import HttpRequest

from barnraise_web.accounts.browsers import DISOWNED, guest_of
from barnraise_web.accounts.wording import reword
from barnraise_web.audits.models import Verdict
from barnraise_web.audits.selectors import standing_bans
from barnraise_web.credit.selectors import credit_of
from barnraise_web.deletion.guests import why_kept_apart

register = template.Library()
register.filter("reworded", reword)


@register.filter
def may_be_main(address: EmailAddress) -> bool:
    return not address.primary and can_mark_as_primary(address)


@dataclass(frozen=True)
class Rules:
    has_terms: bool
    has_privacy: bool
    has_provider: bool
    sends_mail: bool
    domains: list[str]


@register.simple_tag
def site_rules() -> Rules:
    return Rules(
        has_terms=bool(settings.NOTICES["terms"]),
        has_privacy=bool(settings.NOTICES["privacy"]),
        has_provider=bool(settings.SOCIALACCOUNT_PROVIDERS),
        sends_mail=bool(settings.EMAIL_HOST),
        domains=settings.SIGNUP_DOMAINS,
    )


@dataclass(frozen=True)
class Claim:
    name: str
    credit: float
    ban: Verdict | None
    kept_apart: str
    """This text says why signing in would not take the guest over, and is empty if it would."""


@register.simple_tag
def guest_claim(request: HttpRequest) -> Claim | None:
    """Return the guest that signing up or in with this browser would take over, if any."""
    guest = guest_of(request)
    if not (guest and guest.is_active):
        return None
    ban = standing_bans().filter(account=guest).first()
    apart = "was someone else" if request.session.get(DISOWNED) else why_kept_apart(guest)
    return Claim(guest.shown_as, credit_of(guest.pk), ban, apart)
