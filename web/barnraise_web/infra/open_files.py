"""This module raises the process's limit on open files.

Each socket is an open file, and systems often allow a process only 1,024 until it asks for more.
"""

import sys
from contextlib import suppress

_WANTED = (1_048_576, 65_536, 10_240)
"""These limits are tried in order. macOS states no ceiling, and refuses all but the last."""


def allow_many() -> None:
    if sys.platform == "win32":
        return
    import resource

    now, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED:
        wanted = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        if now == resource.RLIM_INFINITY or wanted <= now:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, ceiling))
            return
