"""Settings for serving many devices."""

from barnraise_web.config import environment

HEARTBEAT_SECONDS = environment.number("HEARTBEAT_SECONDS", 2, 0.1, 300)
