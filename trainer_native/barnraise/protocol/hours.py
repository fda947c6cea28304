"""This module reads hours of the week, as in "Mon-Fri 18:00-08:00, Sat-Sun"."""

import re
from datetime import datetime
from itertools import product

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES = 24 * 60
_WEEK_MINUTES = 7 * _DAY_MINUTES
_CLOCK = r"(\d\d?)(?:[:.]([0-5]\d))?"
_SPAN = re.compile(rf"(?:([a-z]+)(?:-([a-z]+))?)? ?(?:{_CLOCK}-{_CLOCK})?", re.ASCII)
_SPOKEN = {
    r" (to|until) ": "-",
    r"\bweekdays\b": "Mon-Fri",
    r"\bweekends?\b": "Sat-Sun",
    r"\b(daily|every day)\b": "Mon-Sun",
    r"\bnoon\b": "12pm",
    r"\bmidnight\b": "12am",
}
_DASH = " ?[-\N{EN DASH}] ?"
_TIME = rf"{_CLOCK}(?: ?([ap])\.?m\b\.?)?"
_TIMES = re.compile(rf"(?<![\d:.]){_TIME}{_DASH}{_TIME}", re.ASCII | re.IGNORECASE)


def plain_hours(text: str) -> str:
    """Rewrite hours in the plain form that every agent reads.

    For example, 10pm-7am becomes 22:00-07:00, and weekends becomes Sat-Sun.
    """
    text = " ".join(text.split())
    for spoken, plain in _SPOKEN.items():
        text = re.sub(spoken, plain, text, flags=re.IGNORECASE)
    return _TIMES.sub(_on_a_24_hour_clock, text)


def parse_hours(text: str) -> list[range]:
    """Return the hours as ranges of minutes from the start of Monday.

    A span that passes midnight belongs to its first day.
    """
    plain = re.sub(_DASH, "-", plain_hours(text).lower())
    plain = "" if plain == "always" else plain
    parts = [part.strip() for part in re.split("[,;]", plain) if part.strip()]
    return [span for part in parts for span in _spans(part)] or [range(_WEEK_MINUTES)]


def includes(hours: str, moment: datetime) -> bool:
    minute = moment.weekday() * _DAY_MINUTES + moment.hour * 60 + moment.minute
    return any(minute in span or minute + _WEEK_MINUTES in span for span in parse_hours(hours))


def _on_a_24_hour_clock(times: re.Match[str]) -> str:
    """Rewrite a span of times on a 24-hour clock.

    A time with no am or pm, as in 9-5pm, is read in the way that makes the span shorter.
    """
    starts, ends = _readings(*times.groups()[:3]), _readings(*times.groups()[3:])
    if not (starts and ends):
        return times[0]
    if not (times[3] or times[6]):
        # 9-5 ends at five in the morning, which whoever typed it should see.
        is_doubtful = 12 >= int(times[1]) > int(times[4])
        clocks = (f"{int(times[n]):02}:{times[n + 1] or '00'}" for n in (1, 4))
        return "-".join(clocks) if is_doubtful else times[0]
    span = min(product(starts, ends), key=lambda span: (span[1] - span[0] - 1) % _DAY_MINUTES)
    return "-".join(f"{minute // 60:02}:{minute % 60:02}" for minute in span)


def _readings(hour: str, minute: str | None, half: str | None) -> list[int]:
    """Return the minutes of the day that a time can mean."""
    if 1 <= int(hour) <= 12:
        halves = ["ap".index(half.lower())] if half else [0, 1]
        hours = [int(hour) % 12 + 12 * each for each in halves]
    else:
        hours = [] if half else [int(hour)]
    return [60 * each + int(minute or 0) for each in hours]


def _spans(part: str) -> list[range]:
    problem = ValueError(
        f"{part[:40]!r} is not days, times or both. "
        "Write as in 10pm-7am, or as in Mon-Fri 18:00-08:00, Sat-Sun."
    )
    if not (match := _SPAN.fullmatch(part)):
        raise problem
    first, last = match[1] or "mon", match[2] or match[1] or "sun"
    days = [n for name in (first, last) for n, day in enumerate(_DAYS) if day.startswith(name)]
    start, end = (60 * int(match[n] or 0) + int(match[n + 1] or 0) for n in (3, 5))
    if len(days) != 2 or min(len(first), len(last)) < 2 or max(start, end) > _DAY_MINUTES:
        raise problem
    length = (end - start) % _DAY_MINUTES or _DAY_MINUTES
    count = (days[1] - days[0]) % 7 + 1
    starts = ((days[0] + n) % 7 * _DAY_MINUTES + start for n in range(count))
    return [range(minute, minute + length) for minute in starts]
