"""Settings for serving many devices."""

from barnraise_web.config import environment

HEARTBEAT_SECONDS = environment.number("HEARTBEAT_SECONDS", 2, 0.1, 300)
# Fewer than the pool's connections, so that sockets and heartbeats always get one.
REQUEST_THREADS = int(environment.number("REQUEST_THREADS", 14, 1, 1_000))
QUEUE_SECONDS = environment.number("QUEUE_SECONDS", 4, 0.01, 60)
