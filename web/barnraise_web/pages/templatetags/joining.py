"""What every page may say of the operator's rules."""

from dataclasses import dataclass

from django import template
from django.conf import settings

register = template.Library()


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
