"""The database, the cache, the channel layer and the broker: a laptop's, or real services."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.config import environment

_PATIENCE_SECONDS = 5


def database(data_dir: Path) -> dict[str, Any]:
    if not (url := _address("DATABASE_URL", "postgresql", "postgres")):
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
    try:
        parsed: dict[str, Any] = dict(dj_database_url.parse(url, conn_health_checks=True))
    except ValueError:
        raise _malformed("DATABASE_URL", "postgresql") from None
    most = int(environment.number("DATABASE_CONNECTIONS", 20, 4, 1_000))
    pool = {"min_size": 1, "max_size": most, "timeout": _PATIENCE_SECONDS}
    # By default it goes on retrying for minutes, ever more slowly, and so is slow to come back.
    pool["reconnect_timeout"] = _PATIENCE_SECONDS
    own = {"pool": pool, "connect_timeout": _PATIENCE_SECONDS}
    return parsed | {"OPTIONS": own | parsed.get("OPTIONS", {})}


def redis_url() -> str:
    return _address("REDIS_URL", "redis", "rediss")


def redis_prefix() -> str:
    """Sites can share a Redis, whose channels know nothing of its numbered databases."""
    return f"barnraise{urlsplit(environment.text('DATABASE_URL')).path.replace('/', '-')}"


def cache() -> dict[str, Any]:
    if not (url := redis_url()):
        return {
            "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
            "OPTIONS": {"MAX_ENTRIES": 100_000},  # Evicting an entry would reset a rate limit.
        }
    return {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": url,
        "KEY_PREFIX": redis_prefix(),
        "OPTIONS": dict.fromkeys(["socket_timeout", "socket_connect_timeout"], _PATIENCE_SECONDS),
    }


def channel_layer() -> dict[str, Any]:
    if not (url := redis_url()):
        return {"BACKEND": "barnraise_web.infra.layer.InProcessLayer"}
    return {
        "BACKEND": "barnraise_web.infra.layer.RedisLayer",
        "CONFIG": {"url": url, "prefix": redis_prefix()},
    }


def broker() -> dict[str, Any]:
    """Celery's settings."""
    if not (url := redis_url()):
        # The default of one second would be added to every round twice.
        options: dict[str, Any] = {"polling_interval": 0.01}
        return {"broker_url": "memory://localhost/", "broker_transport_options": options}
    options = {"global_keyprefix": f"{redis_prefix()}:", "socket_timeout": 15}
    options |= {"socket_connect_timeout": _PATIENCE_SECONDS, "max_retries": 0}
    return {"broker_url": url, "broker_transport_options": options}


def _address(name: str, *schemes: str) -> str:
    if (url := environment.text(name)) and not _is_well_formed(url, schemes):
        raise _malformed(name, schemes[0])
    return url


def _is_well_formed(url: str, schemes: tuple[str, ...]) -> bool:
    """A bare /, ? or # cuts a password short. Its parts then pass for a host, and are logged."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return False
    is_cut = "#" in url or "@" in parts.path + parts.query
    return url.partition("://")[0] in schemes and not is_cut


def _malformed(name: str, scheme: str) -> BarnraiseError:
    """It leaves the value out, as that may hold a password."""
    return BarnraiseError(
        f"{environment.PREFIX}{name} must be like {scheme}://USER:PASSWORD@HOST:PORT/NAME, "
        "with any odd character of the password percent-encoded."
    )
