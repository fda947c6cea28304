"""An overloaded site says when to come back, and this module's error carries that time."""

import random

from barnraise.protocol.errors import UnreachableError

_USUAL_SECONDS, _LEAST_SECONDS, _MOST_SECONDS = 5, 1, 300


class OverloadedError(UnreachableError):
    def __init__(self, reason: str, retry_after: str, maybe_done: bool = False) -> None:
        doubt = " First see whether this was carried out all the same."
        super().__init__(reason + doubt * maybe_done)
        self.maybe_done = maybe_done
        is_number = retry_after.isdecimal() and len(retry_after) < 20
        asked = int(retry_after) if is_number else _USUAL_SECONDS
        self.seconds = min(max(asked, _LEAST_SECONDS), _MOST_SECONDS) * random.uniform(1, 1.5)
        """The caller should wait this long.

        The time has jitter, or all who were turned away together would return together.
        """
