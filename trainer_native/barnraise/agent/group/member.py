"""A member supervises a rank other than 0, and starts and ends its training process when told."""

import logging
import threading
from contextlib import closing, suppress

from barnraise.agent.errors import OutOfMemoryError, YieldedError
from barnraise.agent.folders import Slot
from barnraise.agent.group import talk
from barnraise.agent.limits.courtesy import Senses
from barnraise.agent.limits.energy import EnergyMeter
from barnraise.agent.limits.governor import Governor
from barnraise.agent.machine.cards import Card
from barnraise.agent.machine.power import ProcessorEnergy
from barnraise.agent.machine.units import Unit
from barnraise.agent.orders import Setup
from barnraise.agent.trainer import Trainer
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.preferences import Preferences

_TICK_SECONDS, _TICKS_TO_SENSE = 0.2, 15

logger = logging.getLogger(__name__)


class Member:
    def __init__(self, line: talk.Line, unit: Unit, slot: Slot, leader: str) -> None:
        """Set up a member. `leader` is the address of rank 0's machine."""
        self._line, self._slot, self._leader = line, slot, leader
        self._trainer, card = Trainer(slot.folder / "trainer.log"), Card(unit.uuid)
        energy = EnergyMeter(unit.hardware.kind, card, ProcessorEnergy())
        self._governor = Governor(self._trainer, energy, lambda: None)
        self._senses = Senses(unit, card)
        self._settings: Preferences | None = None
        self._watcher: threading.Thread | None = None
        self._ending = threading.Event()
        self.signalled = False

    def serve(self) -> None:
        """Obey rank 0's supervisor until it ends."""
        threading.Thread(target=self._report, daemon=True).start()
        with closing(self._line), closing(self._governor):
            try:
                for remark in self._line.listen():
                    match remark:
                        case talk.Terms():
                            self._settings, self._governor.shares = remark.settings, remark.shares
                        case talk.Start():
                            self._start(remark.setup)
                        case talk.Stop():
                            self._stop()
            finally:
                self._ending.set()
                self._stop()

    def _start(self, setup: Setup) -> None:
        self._stop()
        place = setup.place and setup.place.model_copy(update={"host": self._leader})
        own = setup.model_copy(update={"place": place, "scratch": self._slot.scratch})
        try:
            self._trainer.launch(own)
        except OSError as error:
            self._line.say(talk.Ended(failure=f"The training process did not start: {error}"))
            return
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def _stop(self) -> None:
        if self._watcher:
            # One that has just died may be why rank 0 says to stop, so it gets to tell how.
            self._watcher.join(_TICK_SECONDS)
            self._trainer.kill(YieldedError("Rank 0 said to stop."))
            self._watcher.join()

    def _watch(self) -> None:
        ended = talk.Ended()
        try:
            with suppress(YieldedError):
                self._trainer.await_failure()
        except BarnraiseError as error:
            ended = talk.Ended(
                failure=str(error), out_of_memory=isinstance(error, OutOfMemoryError)
            )
        self._line.say(ended)

    def _report(self) -> None:
        ticks = 0
        while not self._ending.wait(_TICK_SECONDS):
            if self.signalled:
                self.signalled = False
                self._line.say(talk.Signalled())
            ticks += 1
            if (settings := self._settings) and ticks % _TICKS_TO_SENSE == 0:
                try:
                    signs = self._senses.read(settings, self._governor.pids)
                    self._line.say(talk.Sensed(signs=signs))
                except Exception:  # Sensors fail in many ways, and none is worth stopping for.
                    logger.debug("A sensor failed", exc_info=True)
