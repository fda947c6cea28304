"""This module configures the database, cache, channel layer, broker, sign-in and logs.

Without the operator's URLs, each backend runs inside the site's one process.
"""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url

from barnraise_web.config.variables import Variables

_PATIENCE_SECONDS = 5


def database(given: Variables, data_dir: Path) -> dict[str, Any]:
    if not given.database_url:
        return {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": data_dir / "site.sqlite3",
            "CONN_MAX_AGE": None,
            # With Django's defaults, SQLite fails concurrent writers instead of queueing them.
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 20,
                "init_command": "PRAGMA journal_mode=WAL",
            },
        }
    parsed: dict[str, Any] = dict(
        dj_database_url.parse(given.database_url, conn_health_checks=True)
    )
    pool = {
        "min_size": 1,
        "max_size": int(given.database_connections),
        "timeout": _PATIENCE_SECONDS,
    }
    # By default it goes on retrying for minutes, ever more slowly, and so is slow to come back.
    pool["reconnect_timeout"] = _PATIENCE_SECONDS
    own = {"pool": pool, "connect_timeout": _PATIENCE_SECONDS}
    own["prepare_threshold"] = 0  # Only the cursors of `infra/prepared.py` heed this.
    return parsed | {"OPTIONS": own | parsed.get("OPTIONS", {})}


def redis_prefix(given: Variables) -> str:
    """Return the prefix of this site's keys and channels in Redis.

    Sites can share a Redis, and its numbered databases do not keep their channels apart.
    """
    return f"barnraise{urlsplit(given.database_url).path.replace('/', '-')}"


def cache(given: Variables) -> dict[str, Any]:
    if not given.redis_url:
        return {
            "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
            "OPTIONS": {"MAX_ENTRIES": 100_000},  # Evicting an entry would reset a rate limit.
        }
    return {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": given.redis_url,
        "KEY_PREFIX": redis_prefix(given),
        "OPTIONS": dict.fromkeys(["socket_timeout", "socket_connect_timeout"], _PATIENCE_SECONDS),
    }


def channel_layer(given: Variables) -> dict[str, Any]:
    if not given.redis_url:
        return {"BACKEND": "barnraise_web.infra.layer.InProcessLayer"}
    return {
        "BACKEND": "barnraise_web.infra.layer.RedisLayer",
        "CONFIG": {"url": given.redis_url, "prefix": redis_prefix(given)},
    }


def broker(given: Variables) -> dict[str, Any]:
    """Return Celery's settings for its broker."""
    if not given.redis_url:
        transport = "barnraise_web.config.broker:Transport"
        return {"broker_url": "memory://localhost/", "broker_transport": transport}
    options: dict[str, Any] = {"global_keyprefix": f"{redis_prefix(given)}:", "socket_timeout": 15}
    options |= {"socket_connect_timeout": _PATIENCE_SECONDS, "max_retries": 0}
    options["ack_emulation"] = False  # Jobs are rows, so Redis need not keep what is unanswered.
    return {"broker_url": given.redis_url, "broker_transport_options": options}


def sign_in_providers(given: Variables) -> dict[str, Any]:
    app = {
        "provider_id": "sso",
        "name": given.oidc_name,
        "client_id": given.oidc_client_id,
        "secret": given.oidc_client_secret,
        "settings": {"server_url": given.oidc_issuer.rstrip("/"), "oauth_pkce_enabled": True},
    }
    return {"openid_connect": {"APPS": [app]}} if given.oidc_issuer else {}


def logging(given: Variables) -> dict[str, Any]:
    level = given.log_level.upper()
    # Below this, libraries log whole requests, with secrets in shapes that nobody has listed.
    library_level = "ERROR" if level == "ERROR" else "WARNING"
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {
            "text": {"()": "barnraise_web.ops.monitoring.logs.TextFormatter"},
            "json": {"()": "barnraise_web.ops.monitoring.logs.JsonFormatter"},
        },
        "handlers": {"console": {"class": "logging.StreamHandler", "formatter": given.log_format}},
        "root": {"handlers": ["console"], "level": library_level},
        "loggers": {
            "barnraise": {"level": level},
            "barnraise_web": {"level": level},
            "django": {"handlers": [], "level": library_level},
            "django.request": {"level": "ERROR"},
        },
    }
