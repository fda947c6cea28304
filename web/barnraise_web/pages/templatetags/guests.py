"""This module tells the pages for signing up and signing in about the browser's guest."""

from dataclasses import dataclass

from django import template
from django.http import HttpRequest

from barnraise_web.accounts.browsers import DISOWNED, guest_of
from barnraise_web.audits.models import Verdict
from barnraise_web.audits.selectors import standing_bans
from barnraise_web.credit.selectors import credit_of
from barnraise_web.deletion.guests import why_kept_apart

register = template.Library()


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
