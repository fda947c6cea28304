"""A household holds what all of an agent's devices share."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from barnraise.agent.display import Display
from barnraise.agent.folders import Folders
from barnraise.agent.limits.traffic import Traffic
from barnraise.agent.settings_file import LiveSettings
from barnraise.agent.syncing import Sync
from barnraise.client.credentials import Credentials

_YEARS = range(2020, 3000)
_TOLERATED_SECONDS = 300


@dataclass(frozen=True)
class Options:
    """This class holds the command-line options of `barnraise run`."""

    device: str = "auto"
    threads: int | None = None
    compiling: bool | None = None
    max_seconds: float | None = None
    together: bool = False


class Household:
    def __init__(self, folders: Folders, credentials: Credentials, options: Options) -> None:
        self.folders, self.credentials, self.options = folders, credentials, options
        self._clock_error_seconds = 0.0
        self.settings = LiveSettings(folders.settings)
        self.sync = Sync(folders, credentials.fingerprint)
        self.traffic = Traffic(folders, lambda: self.settings.now, self.now)
        self.display = Display(credentials.url)

    def now(self) -> datetime:
        """Return the local time, for the limits on hours and on a month's traffic.

        Everything else goes by a monotonic clock, which cannot be set.
        """
        return datetime.fromtimestamp(time.time() - self._clock_error_seconds, UTC).astimezone()

    def set_clock(self, on_site: datetime) -> None:
        """Follow the site's clock if the machine's is far from it.

        A site that may not change the limits may not move the month or the hour either.
        """
        believed = self.settings.now.web_settings and on_site.year in _YEARS
        error = time.time() - on_site.timestamp() if believed else 0
        self._clock_error_seconds = error if abs(error) > _TOLERATED_SECONDS else 0
