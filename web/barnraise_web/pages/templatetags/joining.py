"""This module gives every page the operator's rules, and allauth's pages their filters."""

from dataclasses import dataclass

from allauth.account.internal.flows.manage_email import can_mark_as_primary
from allauth.account.models import EmailAddress
from django import template
from django.conf import settings

from barnraise_web.accounts.wording import reword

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
