"""Settings for who may sign up, and how people sign in."""

import ipaddress
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.config import environment
from barnraise_web.config.environment import PREFIX


def _providers() -> dict[str, Any]:
    issuer, client, secret = (
        environment.text(f"OIDC_{name}") for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET")
    )
    if not (issuer or client or secret):
        return {}
    if not (issuer and client):
        raise BarnraiseError(
            f"OpenID Connect needs both {PREFIX}OIDC_ISSUER and {PREFIX}OIDC_CLIENT_ID."
        )
    if not _is_private_channel(issuer):  # TLS is all that vouches for the provider's answers.
        raise BarnraiseError(
            f"{PREFIX}OIDC_ISSUER is {issuer!r}. Give an address such as https://login.example.org."
        )
    app = {
        "provider_id": "sso",
        "name": environment.text("OIDC_NAME", "your organisation"),
        "client_id": client,
        "secret": secret,
        "settings": {"server_url": issuer.rstrip("/"), "oauth_pkce_enabled": True},
    }
    return {"openid_connect": {"APPS": [app]}}


def _is_private_channel(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "http":
            return parts.hostname == "localhost" or (
                ipaddress.ip_address(parts.hostname or "").is_loopback
            )
        return parts.scheme == "https" and bool(parts.hostname)
    return False


def _domains() -> list[str]:
    domains = [word.lower().removeprefix("@") for word in environment.words("SIGNUP_DOMAINS")]
    if odd := [name for name in domains if not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)+", name)]:
        raise BarnraiseError(
            f"{PREFIX}SIGNUP_DOMAINS has {odd[0]!r}. Give whole domains, such as example.org."
        )
    return domains


def _policy(domains: list[str], can_prove_addresses: bool) -> str:
    policies = ["domain", "open", "invitation"] if domains else ["open", "invitation", "domain"]
    policy = environment.choice("SIGNUP", policies)
    if (policy == "domain") != bool(domains):
        raise BarnraiseError(f"{PREFIX}SIGNUP=domain and {PREFIX}SIGNUP_DOMAINS go together.")
    if domains and not can_prove_addresses:
        raise BarnraiseError(
            f"Sign-up by domain must confirm addresses. Set {PREFIX}SMTP_HOST or "
            f"{PREFIX}OIDC_ISSUER."
        )
    return policy


SOCIALACCOUNT_PROVIDERS = _providers()
SOCIALACCOUNT_ADAPTER = "barnraise_web.accounts.oidc.Adapter"
SOCIALACCOUNT_FORMS = {"signup": "barnraise_web.accounts.forms.ProviderSignupForm"}
SOCIALACCOUNT_AUTO_SIGNUP = False  # A username is public, so its owner chooses it.
SOCIALACCOUNT_EMAIL_AUTHENTICATION = False  # Naming an account's address never opens it.
ACCOUNT_FORMS = {
    "signup": "barnraise_web.accounts.forms.PasswordSignupForm",
    "reset_password": "barnraise_web.accounts.forms.ResetForm",
}

SIGNUP_DOMAINS = _domains()
SIGNUP_POLICY = _policy(
    SIGNUP_DOMAINS, bool(SOCIALACCOUNT_PROVIDERS or environment.text("SMTP_HOST"))
)
TAB_POLICY = environment.choice(
    "TABS",
    ["guests", "accounts", "off"] if SIGNUP_POLICY == "open" else ["accounts", "guests", "off"],
)
NOTICES = {name: environment.text(name.upper()) for name in ("terms", "privacy")}
"""The operator's own pages, as Markdown."""

CROWD = int(environment.number("CROWD", 300, 1, 100_000))
"""How many people may share one address. Every limit by address leaves room for them."""
ACCOUNT_RATE_LIMITS = {
    "signup": f"{2 * CROWD}/10m/ip",
    "login": f"{2 * CROWD}/10m/ip",
    "login_failed": f"{CROWD}/10m/ip,5/5m/key",
    "reset_password": f"{CROWD}/10m/ip,5/m/key",
    "reset_password_from_key": f"{CROWD}/10m/ip",
}
