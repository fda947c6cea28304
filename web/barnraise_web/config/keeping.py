"""Settings for retention, and for caps on storage and traffic. 0 means that there is no limit."""

from barnraise_web.config import environment


def _bytes(name: str) -> int:
    return round(environment.MB * environment.number(name, 0, 0, 1e12))


RETENTION_ROUNDS = int(environment.number("RETENTION_ROUNDS", 0, 0, 1e9))
RETENTION_DAYS = environment.number("RETENTION_DAYS", 0, 0, 36_500)
# The least is well above the life of a signed URL.
COLLECT_AFTER_HOURS = environment.number("COLLECT_AFTER_HOURS", 3, 1, 24 * 365)
RUN_STORAGE_BYTES = _bytes("RUN_STORAGE_MB")
SITE_STORAGE_BYTES = _bytes("SITE_STORAGE_MB")
RUN_TRAFFIC_BYTES = _bytes("RUN_TRAFFIC_MB")
SITE_TRAFFIC_BYTES = _bytes("SITE_TRAFFIC_MB")
VISITOR_TRAFFIC_SHARE = environment.number("VISITOR_TRAFFIC_PERCENT", 25, 0, 1e6) / 100
