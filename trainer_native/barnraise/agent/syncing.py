"""This module keeps the settings file and the device's page on the site the same."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from barnraise.agent.folders import Folders, read_record, write_record
from barnraise.agent.settings_file import change_settings, usable_settings
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.preferences import Preferences, known_settings, parse_preferences

logger = logging.getLogger(__name__)


class _Agreed(BaseModel):
    link: str
    settings: dict[str, Any]


@dataclass
class Exchange:
    changes: dict[str, Any] = field(default_factory=dict)
    """These changes were made on this machine since both sides last agreed.

    They override the page's settings.
    """
    from_site: Mapping[str, Any] = field(default_factory=dict)


class Sync:
    def __init__(self, folders: Folders, link: str) -> None:
        self._path, self._record = folders.settings, folders.state / "agreed.json"
        self._link = link
        self._lock = threading.Lock()

    @contextmanager
    def exchanging(self) -> Iterator[Exchange]:
        """Yield an exchange with this machine's changes, and then apply the site's settings.

        The caller sends the changes, and puts the site's answer in `from_site`.
        """
        with self._lock:
            try:
                own = usable_settings(self._path)[0].model_dump()
            except (BarnraiseError, OSError):
                own = {}
            agreed = self._agreed()
            exchange = Exchange({key: value for key, value in own.items() if agreed[key] != value})
            yield exchange
            try:
                if own:
                    self._take(own, known_settings(exchange.from_site))
            except (BarnraiseError, OSError) as error:
                logger.warning("The page's settings were not taken: %s", error)

    def _take(self, own: dict[str, Any], known: dict[str, Any]) -> None:
        site = own | parse_preferences(known).model_dump(include=set(known))
        news = [key for key in site if site[key] != own[key] and key != "web_settings"]

        def unless_edited_since(held: Preferences) -> dict[str, Any]:
            now = held.model_dump()
            return {key: site[key] for key in news if now[key] == own[key] and now["web_settings"]}

        if news and (note := change_settings(self._path, unless_edited_since)):
            logger.warning(note)
        if site != self._agreed():
            write_record(self._record, _Agreed(link=self._link, settings=site))

    def _agreed(self) -> dict[str, Any]:
        record = read_record(self._record, _Agreed)
        kept = record.settings if record and record.link == self._link else {}
        return Preferences().model_dump() | kept
