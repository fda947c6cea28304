"""Settings for logs and metrics."""

from barnraise_web.config import environment

METRICS_TOKEN = environment.text("METRICS_TOKEN")
METRICS_NETWORKS = environment.networks("METRICS_NETWORKS")

_FORMAT = environment.choice("LOG_FORMAT", ["text", "json"])
_LEVEL = environment.choice("LOG_LEVEL", ["warning", "error", "info", "debug"]).upper()
# Below this, libraries log whole requests, with secrets in shapes that nobody has listed.
_LIBRARY_LEVEL = "ERROR" if _LEVEL == "ERROR" else "WARNING"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"()": "barnraise_web.ops.monitoring.logs.TextFormatter"},
        "json": {"()": "barnraise_web.ops.monitoring.logs.JsonFormatter"},
    },
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": _FORMAT}},
    "root": {"handlers": ["console"], "level": _LIBRARY_LEVEL},
    "loggers": {
        "barnraise": {"level": _LEVEL},
        "barnraise_web": {"level": _LEVEL},
        "django": {"handlers": [], "level": _LIBRARY_LEVEL},
        "django.request": {"level": "ERROR"},
    },
}
