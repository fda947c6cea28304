"""The supervisor runs a machine's devices until it is time to stop."""

import logging
import signal
import threading
import time
from contextlib import ExitStack, closing, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from filelock import Timeout

from barnraise.agent.device import Device
from barnraise.agent.folders import Folders, Slot
from barnraise.agent.group.device import GroupDevice
from barnraise.agent.group.forming import Seat, gather_by_torchrun, gather_here
from barnraise.agent.household import Household, Options
from barnraise.agent.limits.brake import Leaving
from barnraise.agent.limits.disk import LOG_BYTES
from barnraise.agent.limits.rations import Capacity
from barnraise.agent.machine.units import Unit, find_units
from barnraise.agent.transfers.uploader import hand_in_leftovers
from barnraise.client.credentials import Credentials
from barnraise.protocol.errors import BarnraiseError

_TICK_SECONDS = 0.2
_TICKS_TO_PUBLISH, _TICKS_TO_SENSE = 3, 15
_LOCK_SECONDS = 1.0  # Others take a slot's lock for a moment, to see whether it is held.
_PARTING_SECONDS = 50.0
"""The agent ends this long after SIGTERM at most. An update not in by then waits on the disk."""
_LEAST_MARGIN_SECONDS = 20.0
_STOP_SIGNALS = ("SIGTERM", "SIGHUP", "SIGBREAK")


def supervise(
    home: Path, credentials: Credentials, options: Options, seat: Seat | None = None
) -> None:
    """Help the site until a signal says to stop, or the time is up."""
    started, folders = time.monotonic(), Folders(home)
    household = Household(folders, credentials, options)
    display = household.display
    with ExitStack() as stack:
        devices = _devices(household, seat, stack)
        _log_to(folders.log())
        display.devices = [device.status for device in devices]
        watch = _Watch(household, devices, started)
        stack.callback(household.traffic.save)
        for device in devices:
            device.start(stack)
        leftovers = folders, credentials, household.traffic.sent
        threading.Thread(target=hand_in_leftovers, args=leftovers, daemon=True).start()
        with suppress(KeyboardInterrupt), display.showing():
            watch.keep()
    if failure := next((device.failure for device in devices if device.failure), None):
        raise failure
    display.note(f"Stopped. Thank you. Your credit: {devices[0].status.credit_text}.")


class _Watch:
    def __init__(self, household: Household, devices: list[Device], started: float) -> None:
        self._household, self._devices = household, devices
        self._allowed_seconds = household.options.max_seconds or float("inf")
        self._deadline, self._stopping = started + self._allowed_seconds, False
        signal.signal(signal.SIGINT, self._on_interrupt)
        for number in filter(None, (getattr(signal, name, None) for name in _STOP_SIGNALS)):
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._on_terminate)

    def keep(self) -> None:
        household, ticks = self._household, 0
        while any(device.is_working for device in self._devices):
            if (left := self._deadline - time.monotonic()) <= 0:
                return
            if left <= self._margin_seconds():
                self._leave(Leaving.NOW)
            changed = household.settings.refresh()
            if (changed or not ticks) and household.settings.mistake:
                household.display.note(household.settings.mistake)
            for device in self._devices:
                if changed or ticks % _TICKS_TO_SENSE == 0:
                    device.sense()
                device.steer()
                if ticks % _TICKS_TO_PUBLISH == 0:
                    device.publish()
            if ticks % _TICKS_TO_SENSE == 0:
                household.traffic.save()
            household.display.refresh()
            time.sleep(_TICK_SECONDS)
            ticks += 1

    def _margin_seconds(self) -> float:
        """Return how long before the deadline work must stop, so that it can still be handed in."""
        uploads = sum(device.uploader.last_seconds for device in self._devices)
        return min(_LEAST_MARGIN_SECONDS + 2 * uploads, self._allowed_seconds / 4)

    def _leave(self, when: Leaving) -> None:
        self._stopping = True
        for device in self._devices:
            device.leave(when)

    def _on_interrupt(self, *_: object) -> None:
        if self._stopping:
            raise KeyboardInterrupt
        self._household.display.hint = "Stopping after this lease. Ctrl-C again drops it"
        self._leave(Leaving.AFTER_LEASE)

    def _on_terminate(self, *_: object) -> None:
        self._deadline = min(self._deadline, time.monotonic() + _PARTING_SECONDS)
        self._leave(Leaving.NOW)


def _devices(household: Household, seat: Seat | None, stack: ExitStack) -> list[Device]:
    folders, options = household.folders, household.options
    if seat:
        group = gather_by_torchrun(seat, options)
    else:
        taken = _take_slots(folders, find_units(options.device), stack)
        shared = Capacity.here(len(taken), options.threads)
        if not options.together or len(taken) == 1:
            return [Device(household, unit, slot, shared) for unit, slot in taken]
        group = gather_here(taken, shared)
    stack.enter_context(closing(group))
    [(unit, slot)] = _take_slots(folders, [group.unit], stack, "group-")
    return [GroupDevice(household, unit, slot, group)]


def _take_slots(
    folders: Folders, units: list[Unit], stack: ExitStack, prefix: str = ""
) -> list[tuple[Unit, Slot]]:
    """Lock and return the slots of the units that no other agent with this home has taken."""
    taken = []
    for unit in units:
        slot = folders.slot_here(prefix + unit.name)
        slot.folder.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout):
            stack.enter_context(slot.lock().acquire(timeout=_LOCK_SECONDS))
            taken.append((unit, slot))
    if not taken:
        raise BarnraiseError(
            f"An agent is already running from {folders.home}. `barnraise status` shows it."
        )
    return taken


def _log_to(path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    logging.raiseExceptions = False  # A full disk is no reason to fill the terminal.
    handler = RotatingFileHandler(path, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("barnraise").setLevel(logging.INFO)
