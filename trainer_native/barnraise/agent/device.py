"""This module puts a device's parts together, and steers them with news from other threads."""

import logging
import os
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial

from barnraise.agent.errors import YieldedError
from barnraise.agent.folders import Slot
from barnraise.agent.household import Household
from barnraise.agent.limits.brake import Brake, Leaving
from barnraise.agent.limits.courtesy import Senses, Signs, reason_to_yield
from barnraise.agent.limits.disk import Disk
from barnraise.agent.limits.energy import EnergyMeter
from barnraise.agent.limits.governor import Governor, Shares
from barnraise.agent.limits.rations import Capacity, Ration, ration_for
from barnraise.agent.loop import Loop, Parts
from barnraise.agent.machine.cards import Card
from barnraise.agent.machine.power import ProcessorEnergy
from barnraise.agent.machine.units import Unit
from barnraise.agent.stage_runner import StageRunner
from barnraise.agent.status import Status, publish_status
from barnraise.agent.transfers.cache import Cache
from barnraise.agent.transfers.check_in import Liaison
from barnraise.agent.transfers.log_checker import LogChecker, refusals_of
from barnraise.agent.transfers.outbox import Outbox
from barnraise.agent.transfers.peers import Peers
from barnraise.agent.transfers.uploader import Uploader, transport_for
from barnraise.agent.workshop import Workshop
from barnraise.protocol import sockets
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.peers import Signal
from barnraise.protocol.preferences import GB

_FAREWELL_SECONDS = 3.0

logger = logging.getLogger(__name__)


class Device:
    """A device works in one slot. Whoever makes it must already hold that slot's lock."""

    def __init__(self, household: Household, unit: Unit, slot: Slot, capacity: Capacity) -> None:
        self._household, self._unit, self._slot, self._capacity = household, unit, slot, capacity
        settings, hardware, card = household.settings, unit.hardware, Card(unit.uuid)
        described = f"{hardware.description} ({hardware.kind})"
        self.status = Status(slot=slot.name, pid=os.getpid(), hardware=described)
        self.failure: Exception | None = None
        self._site, self._brake = transport_for(household.credentials, slot), Brake()
        disk = Disk(household.folders, slot, lambda: int(settings.now.disk_gb * GB))
        self._peers = Peers(household, self._site, self._signal, self._brake.check, self._note)
        cache = Cache(
            household.folders, self._site, disk, household.traffic, self._brake.check, self._peers
        )
        self._workshop = Workshop(slot, cache, household.options.compiling)
        outbox = Outbox(slot.outbox, household.credentials.fingerprint)
        self.uploader = Uploader(
            self._site, outbox, partial(household.traffic.sent, check=self._check_upload)
        )
        self._senses, self._signs = Senses(unit, card), Signs()
        self._energy = EnergyMeter(hardware.kind, card, ProcessorEnergy())
        stage_runner = StageRunner(
            slot, self._workshop, cache, self._peers, self.uploader, self.status
        )
        say = partial(self._note, routine=False)
        log_checker = LogChecker(slot, household.credentials.fingerprint, self._site, say)
        parts = Parts(
            self._site,
            hardware,
            cache,
            self._workshop,
            self.uploader,
            self._brake,
            self.status,
            self._peers,
            stage_runner,
            log_checker,
        )
        self._loop = Loop(parts, self._ration(), self._note)
        self._thread = threading.Thread(target=self._work, name=slot.name, daemon=True)
        self._published: Status | None = None

    def start(self, stack: ExitStack) -> None:
        stack.enter_context(closing(self._site))
        self._governor = Governor(self._workshop.trainer, self._energy, self._workshop.run_id)
        self._liaison = Liaison(self._site, self._household, self.status, self._energy, self._hear)
        stack.callback(self._wind_up)
        self.sense()
        self.steer()
        self._note(f"Helping {self._site.url} with {self.status.hardware}.", True)
        if self._unit.note:
            self._note(self._unit.note, False)
        link = self._household.credentials.fingerprint
        for evidence, refusal in refusals_of([self._slot], link).items():
            self._note(refusal.explain(evidence), False)
        self._thread.start()

    @property
    def is_working(self) -> bool:
        return self._thread.is_alive()

    def leave(self, when: Leaving) -> None:
        """Tell the device when to stop working. This is safe to call from a signal handler."""
        self._brake.leaving = max(self._brake.leaving, when)
        self._loop.nudge()

    def sense(self) -> None:
        try:
            self._signs = self._senses.read(self._household.settings.now, self._governor.pids)
        except Exception:  # Sensors fail in many ways, and none is worth stopping for.
            logger.debug("A sensor failed", exc_info=True)

    def steer(self) -> None:
        """Apply the current settings and the latest signs from the machine's sensors."""
        household, brake, ration = self._household, self._brake, self._ration()
        reason = reason_to_yield(household.settings.now, self._signs, household.now())
        reason = reason or household.traffic.shortage()
        changed = (reason, ration) != (brake.yielding, self._loop.ration)
        brake.yielding, self._loop.ration = reason, ration
        if self._peers.obey_settings() or changed:
            self._loop.nudge()
        if winding_up := brake.is_on or self._loop.is_outdated:
            self._workshop.interrupt()
        # What is being wound up is not slowed, and a lowered limit on memory loses no step.
        self._governor.shares = Shares() if winding_up else ration.shares

    def publish(self) -> None:
        if self.status != self._published:
            with suppress(OSError):
                publish_status(self._slot, shown := self.status.model_copy())
                self._published = shown

    def _check_upload(self) -> None:
        if self._brake.yielding and self._workshop.is_open:
            raise YieldedError("The memory is given back first, and then the upload goes on.")

    def _ration(self) -> Ration:
        settings = self._household.settings.now
        return ration_for(
            self._unit, self._slot, settings, self._capacity, self._signs.other_agents
        )

    def _note(self, text: str, routine: bool) -> None:
        self._household.display.note(text, routine, self._slot.name)

    def _work(self) -> None:
        try:
            self._loop.run()
            self.status.work("stopped")
        except Exception as error:
            self.failure = error
            self.status.wait(str(error))
            self._workshop.abandon()
            self._liaison.close()

    def _hear(self, message: sockets.SiteMessage) -> None:
        match message:
            case sockets.Welcome():
                self.status.identity = f"{message.device} of {message.account}"
                self.status.credit = message.credit
                self._brake.patience_seconds = message.heartbeat_seconds
            case sockets.Screened():
                self.status.credit = message.credit
                if not message.refusal:
                    return
                self._note(f"The site refused an update: {message.refusal.reason}", False)
            case sockets.RunEnded():
                self._brake.end_lease(message.run)
            case sockets.Halt():
                self._brake.halt(message.run, self._workshop.trainer)
            case Signal():
                self._peers.hear(message)
                return
        self._loop.nudge()

    def _signal(self, signal: Signal) -> None:
        self._liaison.send(signal)

    def _wind_up(self) -> None:
        self.leave(Leaving.NOW)
        self._workshop.trainer.kill()
        self._governor.close()
        self._peers.close()

        def say_farewell() -> None:
            with suppress(BarnraiseError):
                self._liaison.report_energy()
                self._loop.step_out()

        farewell = threading.Thread(target=say_farewell, daemon=True)
        farewell.start()
        farewell.join(_FAREWELL_SECONDS)
        self._liaison.close()
