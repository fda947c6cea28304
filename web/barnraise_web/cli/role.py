from enum import StrEnum


class Role(StrEnum):
    """A role is what one process does for its site."""

    ALL = "all"
    WEB = "web"
    WORKER = "worker"
    BEAT = "beat"
