"""This module checks in with the site.

The device's status and energy go up, and its settings go both ways. Checking in also stands in for
a socket that is down.
"""

import logging
import threading
import time
from collections.abc import Callable

from barnraise.agent.household import Household
from barnraise.agent.limits.energy import EnergyMeter
from barnraise.agent.status import Status
from barnraise.agent.transfers.backoff import Backoff
from barnraise.agent.transfers.connection import Connection
from barnraise.client.overload import OverloadedError
from barnraise.client.transport import Transport
from barnraise.protocol import sockets
from barnraise.protocol.devices import MAX_REASON_LENGTH, Bulletin, CheckIn
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.preferences import Preferences
from barnraise.protocol.wording import printable

_ENERGY_SECONDS = 600.0
_LOOK_SECONDS = 0.5

logger = logging.getLogger(__name__)


class Liaison:
    def __init__(
        self,
        site: Transport,
        household: Household,
        status: Status,
        energy: EnergyMeter,
        deliver: Callable[[sockets.SiteMessage], None],
    ) -> None:
        self._site, self._household, self._status = site, household, status
        self._energy, self._deliver = energy, deliver
        self._heartbeat_seconds = 2.0
        self._told: tuple[str, bool, bool, Preferences] | None = None
        self._told_at, self._failing = 0.0, False
        self._called, self._closing = threading.Event(), False
        self._connection = Connection(site, self._hear)
        self._thread = threading.Thread(target=self._keep_in_touch, name="liaison", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._called.set()
        self._connection.close()

    def send(self, message: sockets.DeviceMessage) -> None:
        self._connection.send(message)

    def report_energy(self) -> None:
        if self._energy.unreported():
            self._check_in()

    def _hear(self, message: sockets.SiteMessage) -> None:
        if isinstance(message, sockets.Welcome | sockets.Changed):
            self._called.set()
        self._deliver(message)

    def _keep_in_touch(self) -> None:
        backoff, pause = Backoff(), _LOOK_SECONDS
        while True:
            called = self._called.wait(pause)
            self._called.clear()
            if self._closing:
                return
            try:
                if called or self._is_due():
                    self._check_in()
                backoff.reset()
                pause = min(_LOOK_SECONDS, self._heartbeat_seconds)
            except (BarnraiseError, OSError) as error:
                logger.info("Checking in failed: %s", error)
                pause = (
                    error.seconds if isinstance(error, OverloadedError) else backoff.next_seconds()
                )

    def _news(self) -> tuple[str, bool, bool, Preferences]:
        settings = self._household.settings
        return self._status.reason, self._connection.is_down, bool(settings.mistake), settings.now

    def _is_due(self) -> bool:
        seconds = time.monotonic() - self._told_at
        if self._connection.is_down and seconds >= self._heartbeat_seconds:
            return True
        if self._failing or self._news() != self._told:
            return True
        return seconds >= _ENERGY_SECONDS and bool(self._energy.unreported())

    def _check_in(self) -> None:
        household = self._household
        news = reason, polling, mistake, _ = self._news()
        failed, self._failing = self._failing, True
        with household.sync.exchanging() as exchange:
            check_in = CheckIn(
                reason=printable(reason)[:MAX_REASON_LENGTH],
                polling=polling,
                changes=exchange.changes,
                settings_mistake=mistake,
                energy=self._energy.unreported(),
                month_bytes=household.traffic.month_bytes,
            )
            bulletin = self._site.post("device/check-in/", Bulletin, check_in)
            self._energy.note_reported(check_in.energy)
            exchange.from_site = bulletin.settings
        self._told, self._told_at, self._failing = news, time.monotonic(), False
        self._heartbeat_seconds = bulletin.welcome.heartbeat_seconds
        self._status.polling = polling
        household.set_clock(bulletin.now)
        if polling:
            if failed or not self._status.identity:  # A welcome also ends the loop's back-off.
                self._deliver(bulletin.welcome)
            self._status.credit = bulletin.welcome.credit
            for halt in bulletin.halts:
                self._deliver(halt)
