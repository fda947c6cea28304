"""This module limits the bandwidth and the monthly traffic of all an agent's devices together."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from filelock import FileLock
from pydantic import BaseModel

from barnraise.agent.errors import ShortageError
from barnraise.agent.folders import Folders, read_record, write_record
from barnraise.protocol.preferences import GB, Preferences
from barnraise.protocol.wording import bytes_apart, short_bytes

_BYTES_IN_A_MEGABIT = 125_000
_BURST_SECONDS = 0.05
_LONGEST_NAP_SECONDS = 0.1
_REFUSAL_SECONDS = 3_600.0
"""Work that was refused for its traffic keeps the devices waiting for this long at most.

After that, the site may have work that needs less.
"""


class _Months(BaseModel):
    used: dict[str, int] = {}
    """This field counts the bytes used in each month.

    Earlier months stay, so that a clock that jumps about does not wipe the count.
    """


class _Valve:
    def __init__(self, megabits: Callable[[], float]) -> None:
        self._megabits = megabits
        self._lock, self._owed, self._at = threading.Lock(), 0.0, time.monotonic()

    def wait_for(self, count: int, check: Callable[[], None]) -> None:
        while (seconds := self.seconds_after(count)) > 0:
            time.sleep(min(seconds, _LONGEST_NAP_SECONDS))
            check()
            count = 0

    def seconds_after(self, count: int) -> float:
        with self._lock:
            rate, now = self._megabits() * _BYTES_IN_A_MEGABIT, time.monotonic()
            paid = max(self._owed - rate * (now - self._at), -rate * _BURST_SECONDS)
            self._owed, self._at = paid + count if rate else 0, now
            return rate and self._owed / rate


class Traffic:
    def __init__(
        self, folders: Folders, settings: Callable[[], Preferences], now: Callable[[], datetime]
    ) -> None:
        self._path, self._settings, self._now = folders.state / "traffic.json", settings, now
        self._down = _Valve(lambda: settings().download_mbit)
        self._up = _Valve(lambda: settings().upload_mbit)
        self._lock = threading.Lock()
        self._months, self._unsaved = _Months(), 0
        self._refused_bytes, self._refused_at = 0, 0.0
        self.save()

    def received(self, count: int, check: Callable[[], None]) -> None:
        """Count received bytes, and wait as the limit requires.

        `check` raises to end the transfer.
        """
        self._count(count)
        check()
        self._down.wait_for(count, check)

    def sent(self, count: int, check: Callable[[], None] = lambda: None) -> None:
        check()
        self._count(count)
        self._up.wait_for(count, check)

    def for_sending(self, count: int) -> float:
        """Count sent bytes, and return the seconds to wait, since a peer link must not block."""
        self._count(count)
        return self._up.seconds_after(count)

    def for_receiving(self, count: int) -> float:
        self._count(count)
        return self._down.seconds_after(count)

    def may_give(self, count: int) -> bool:
        """Return whether this many bytes may be sent to a peer.

        The second half of a month's traffic is kept for the device's own work.
        """
        limit = self._settings().monthly_gb * GB
        return not self._settings().paused and (not limit or self.month_bytes + count <= limit / 2)

    def download_bytes_per_second(self) -> float:
        return self._settings().download_mbit * _BYTES_IN_A_MEGABIT

    @property
    def month_bytes(self) -> int:
        return self._months.used.get(self._month(), 0) + self._unsaved

    def require(self, count: int) -> None:
        """Raise `ShortageError` unless the month's limit has room for `count` more bytes.

        Call this with a piece of work's total before starting it, so that what is begun can be
        handed in.
        """
        if reason := self._lack_of(count):
            self._refused_bytes, self._refused_at = count, time.monotonic()
            raise ShortageError(reason)

    def allows(self, count: int) -> bool:
        return not self._lack_of(count)

    def shortage(self) -> str | None:
        recent = time.monotonic() < self._refused_at + _REFUSAL_SECONDS
        if not (reason := self._lack_of(self._refused_bytes if recent else 0)):
            self._refused_bytes = 0
        return reason

    def save(self) -> None:
        """Save the month's count, and learn what other agents with this home have used."""
        with suppress(OSError), self._lock, FileLock(self._path.with_suffix(".lock")):
            months = read_record(self._path, _Months) or self._months.model_copy(deep=True)
            if self._unsaved:
                months.used[self._month()] = months.used.get(self._month(), 0) + self._unsaved
                write_record(self._path, months)
            self._months, self._unsaved = months, 0

    def _count(self, count: int) -> None:
        with self._lock:
            self._unsaved += count

    def _month(self) -> str:
        return f"{self._now():%Y-%m}"

    def _lack_of(self, count: int) -> str | None:
        limit, used = self._settings().monthly_gb * GB, self.month_bytes
        if not limit or used + count <= limit:
            return None
        spent, most = bytes_apart(used, limit)
        return (
            f"{spent} of the {most} of traffic that you allow this month "
            f"is used{f', and the next work needs {short_bytes(count)}' if count else ''}"
        )
