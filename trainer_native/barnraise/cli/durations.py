"""This module reads lengths of time, as people and Slurm write them."""

import re

from barnraise.protocol.errors import BarnraiseError

_NUMBER = r"(\d{1,9}(?:\.\d{1,9})?)"
_WITH_UNITS = re.compile(rf"(?:{_NUMBER}d)?(?:{_NUMBER}h)?(?:{_NUMBER}m(?:in)?)?(?:{_NUMBER}s)?")
_AS_A_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,4}):(\d\d):(\d\d)")
_UNIT_SECONDS = (86_400, 3_600, 60, 1)


def seconds_in(text: str) -> float:
    """Return the seconds in a length of time such as 2h30m or 02:30:00.

    A bare number or 10:30 is refused, because Slurm reads minutes where most people mean otherwise.
    """
    plain = text.lower().replace(" ", "")
    match = _WITH_UNITS.fullmatch(plain) or _AS_A_CLOCK.fullmatch(plain)
    parts = zip(match.groups(), _UNIT_SECONDS, strict=True) if match else ()
    if seconds := sum(float(count or 0) * unit for count, unit in parts):
        return seconds
    raise BarnraiseError(
        f"{text[:40]!r} is not a length of time. Write as in 45s, 2h30m, 02:30:00 or 1-12:00:00."
    )
