"""A site that says when to come back."""

import random

from barnraise.protocol.errors import UnreachableError

_USUAL_SECONDS, _LEAST_SECONDS, _MOST_SECONDS = 5, 1, 300


class OverloadedError(UnreachableError):
    def __init__(self, reason: str, retry_after: str) -> None:
        super().__init__(reason)
        is_number = retry_after.isdecimal() and len(retry_after) < 20
        asked = int(retry_after) if is_number else _USUAL_SECONDS
        self.seconds = min(max(asked, _LEAST_SECONDS), _MOST_SECONDS) * random.uniform(1, 1.5)
        """To wait. With jitter, or all who were turned away together would return together."""
