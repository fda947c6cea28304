from enum import StrEnum


class Role(StrEnum):
    """What one process does for its site."""

    ALL = "all"
    WEB = "web"
    WORKER = "worker"
    BEAT = "beat"
