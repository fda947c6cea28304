"""The agent's loop: hand in, ask, catch up, train."""

import logging
from contextlib import suppress
from enum import IntEnum
from queue import Empty, SimpleQueue

from barnraise.agent import errands, orders
from barnraise.agent.background import HeadStart, Prefetch
from barnraise.agent.backoff import Backoff
from barnraise.agent.brake import Brake
from barnraise.agent.cache import Cache
from barnraise.agent.display import Display
from barnraise.agent.outbox import Outbox, Parcel
from barnraise.agent.trainer import Trainer, TrainerError
from barnraise.agent.tuning import Tuning
from barnraise.client.transport import Transport
from barnraise.protocol import sockets, work
from barnraise.protocol.errors import BarnraiseError, Code, RefusedError
from barnraise.protocol.messages import Blob
from barnraise.protocol.wording import short_bytes

_HOPELESS = (Code.UNAUTHENTICATED, Code.OLD_AGENT, Code.BANNED)
_ROUND_END_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Leaving(IntEnum):
    NO = 0
    AFTER_LEASE = 1
    AFTER_STEP = 2


class Agent:
    def __init__(
        self,
        site: Transport,
        trainer: Trainer,
        cache: Cache,
        outbox: Outbox,
        display: Display,
        compiling: bool | None = None,
    ) -> None:
        self._site, self._trainer, self._display = site, trainer, display
        self._cache, self._outbox = cache, outbox
        self._prefetch, self._head_start = Prefetch(cache), HeadStart(trainer)
        self._tuning = Tuning(compiling)
        self.leaving = Leaving.NO
        self._hardware: work.Hardware | None = None
        self._replica: work.ReplicaState | None = None
        self._brake = Brake(trainer)
        self._failed_run: int | None = None
        self._backoff = Backoff()
        # Unlike an Event, this queue is safe to use from a signal handler.
        self._nudges: SimpleQueue[None] = SimpleQueue()

    def run(self) -> None:
        """Work until told to leave. Raises only for what no retry can mend."""
        self._start_trainer()
        while not self.leaving:
            try:
                self._take_turn()
            except BarnraiseError as error:
                self._recover(error)
        with suppress(TrainerError):
            self._head_start.drop()
        try:
            self._hand_in()
        except BarnraiseError as error:
            self._display.note(f"{error} The update is kept for the next `barnraise run`.")

    def leave(self, when: Leaving) -> None:
        self.leaving = max(self.leaving, when)
        self._nudges.put(None)

    def hear(self, message: sockets.SiteMessage) -> None:
        """Called on the socket's thread."""
        match message:
            case sockets.Welcome():
                self._display.identity = f"{message.device} of {message.account}"
                self._display.credit = message.credit
                self._brake.patience_seconds = message.heartbeat_seconds
            case sockets.Screened():
                self._display.credit = message.credit
                if not message.refusal:
                    return
                self._display.note(f"The site refused an update: {message.refusal.reason}")
            case sockets.RunEnded():
                self._brake.end_lease(message.run)
            case sockets.Halt():
                self._brake.halt(message.run)
        self._nudges.put(None)

    def _start_trainer(self) -> work.Hardware:
        self._display.activity = "loading torch"
        self._replica = None
        self._tuning.forget()
        self._hardware = self._trainer.start()
        self._display.hardware = f"{self._hardware.description} ({self._hardware.kind})"
        self._display.note(f"Helping {self._site.url} with {self._display.hardware}.", routine=True)
        return self._hardware

    def _take_turn(self) -> None:
        if self._hand_in():
            # The site says when the next round opens, and has already if this update was late.
            self._display.activity = "waiting: the round has not closed yet"
            self._rest(_ROUND_END_SECONDS)
        hardware = self._hardware or self._start_trainer()
        self._forget_nudges()  # Before asking, so that none that comes meanwhile is lost.
        self._brake.release()
        request = work.WorkRequest(
            hardware=hardware,
            replica=self._replica,
            head_start=self._head_start.done,
            failed_run=self._failed_run,
        )
        answer = self._site.post("work/", work.Work, request).root
        self._failed_run = None
        if isinstance(answer, work.Wait):
            self._backoff.reset()
            self._wait(answer)
            return
        self._display.run = answer.run
        try:
            with self._brake.watching(answer.run.id):
                if base := answer.run.blueprint.base:
                    self._display.activity = f"fetching the base model, {short_bytes(base.size)}"
                    self._cache.hold_base(answer.run.id, base)
                if isinstance(answer, work.Errand):
                    self._run_errand(answer)
                    return
                self._follow(answer)
                if answer.lease and not self.leaving and self._brake.allows_lease(answer.run.id):
                    self._train(answer.run, answer.lease, answer.upcoming)
                    self._backoff.reset()
        except TrainerError:
            if self._brake.is_halted(answer.run.id):
                raise TrainerError("The operator has stopped the run.") from None
            self._failed_run = answer.run.id
            raise

    def _run_errand(self, errand: work.Errand) -> None:
        self._display.activity = errands.describe(errand)
        self._head_start.drop()
        self._prefetch.wait()
        if self._replica and self._replica.run != errand.run.id:
            self._replica = None

        def carry_on(steps: int) -> bool:
            return self.leaving < Leaving.AFTER_STEP and not self._brake.is_halted(errand.run.id)

        if errands.run_errand(errand, self._site, self._cache, self._trainer, carry_on):
            self._display.note(f"{errand.run.project}: {errands.describe(errand)}", routine=True)
            self._backoff.reset()

    def _follow(self, assignment: work.Assignment) -> None:
        run, route = assignment.run, assignment.route
        goal = route[-1].version if route else assignment.lease and assignment.lease.start
        if not goal:
            return
        self._display.activity = f"catching up to version {goal.number}"
        for hop in route:
            self._cache.fetch(run.id, hop.blob)
        if self._replica and self._replica.run == run.id:
            self._head_start.stop()
        else:
            self._head_start.drop()
        held = self._trainer.follow(orders.Follow(run=run, route=route, blobs=self._cache.folder))
        for hop in route:
            if hop.kind == "checkpoint":  # Audits go back through the patches.
                self._cache.discard(hop.blob)
        # The site is told the truth, and answers a wrong hash with a checkpoint.
        version = work.VersionName(number=goal.number, hash=held)
        self._replica = work.ReplicaState(run=run.id, version=version)
        logger.info("Holding version %d of run %d: %s", goal.number, run.id, held)
        if held != goal.hash:
            raise BarnraiseError(
                f"The weights here differ from version {goal.number}. Mending from a checkpoint."
            )

    def _train(self, run: work.RunBrief, lease: work.Lease, upcoming: list[Blob]) -> None:
        display = self._display
        display.activity = f"training in round {lease.round}, {lease.steps} steps"
        self._head_start.drop()
        self._prefetch.wait()
        self._cache.trim()
        self._fetch(run, lease)
        ahead = lease.next_head_start.shards if lease.next_head_start else set()
        self._prefetch.begin(run.id, {*ahead, *upcoming} - lease.shards)

        def carry_on(steps: int) -> bool:
            if steps == 1:
                logger.info("Took the first step of round %d", lease.round)
            display.lease_share = steps / lease.steps
            return self.leaving < Leaving.AFTER_STEP and self._brake.allows_lease(run.id)

        order = orders.Train(lease=lease, blobs=self._cache.folder, update=self._outbox.update)
        trained = self._trainer.train(order, carry_on)
        report = work.Report(start=lease.start.hash, **trained.model_dump())
        self._outbox.seal(Parcel(lease=lease.id, report=report))
        tokens = trained.steps * lease.batch * run.context
        display.tokens_per_second = tokens / max(trained.seconds, 1e-6)
        display.lease_share = 0.0
        display.note(
            f"{run.project}: round {lease.round}, {trained.steps} steps, loss {trained.loss:.3f}, "
            f"{display.speed_text}, credit {display.credit_text}",
            routine=True,
        )
        if not self.leaving and self._brake.allows_lease(run.id):
            self._fill_the_wait(run, lease, trained.seconds)

    def _fill_the_wait(self, run: work.RunBrief, lease: work.Lease, seconds: float) -> None:
        """After a lease whose steps took `seconds`."""
        blobs = self._cache.folder
        if self._tuning.is_due(run.id, seconds):
            self._hand_in()  # First, so that the round does not wait for this.
            self._display.activity = "finding the fastest way to train here"
            self._trainer.tune(
                orders.Tune(lease=lease, blobs=blobs, compiling=self._tuning.compiles)
            )
        elif lease.next_head_start:
            self._prefetch.wait()
            self._fetch(run, lease.next_head_start)
            self._head_start.begin(orders.RunAhead(lease=lease, blobs=blobs))

    def _fetch(self, run: work.RunBrief, stretch: work.Stretch) -> None:
        for shard in stretch.shards:
            self._cache.fetch(run.id, shard)

    def _hand_in(self) -> bool:
        """Whether there was anything to hand in."""
        if not (parcel := self._outbox.waiting()):
            return False
        self._display.activity = "uploading an update"
        logger.info("Uploading the update of lease %s", parcel.lease)
        route, report = f"leases/{parcel.lease}/update/", parcel.report.model_dump()
        try:
            self._site.send_file("PUT", route, work.Receipt, self._outbox.update, **report)
        except RefusedError as refusal:
            if refusal.code in _HOPELESS:
                raise
            if refusal.code != Code.DUPLICATE:  # That one means that only the receipt was lost.
                self._display.note(f"The site refused an update: {refusal.reason}")
        self._outbox.clear()
        return True

    def _wait(self, wait: work.Wait) -> None:
        self._display.activity = f"waiting: {wait.reason}"
        line = f"Waiting: {wait.reason}."
        if wait.idle:
            self._display.run = None
            self._head_start.drop()
            self._display.note(line, routine=True)
        # A wait within a round is mentioned only if it lasts, or it would drown out the rest.
        if not self._rest(wait.seconds):
            self._display.note(line, routine=True)

    def _recover(self, error: BarnraiseError) -> None:
        if isinstance(error, RefusedError) and error.code in _HOPELESS:
            raise error
        if isinstance(error, TrainerError):
            self._trainer.kill()
            with suppress(TrainerError):
                self._head_start.drop()
            self._trainer.stop()
            self._hardware = None
        self._display.activity = "about to try again"
        self._display.note(str(error))
        self._forget_nudges()
        self._rest(self._backoff.next_seconds())

    def _rest(self, seconds: float) -> bool:
        """Sleep until nudged, and say whether that happened."""
        with suppress(Empty):
            self._nudges.get(timeout=0 if self.leaving else seconds)
            return True
        return False

    def _forget_nudges(self) -> None:
        while not self._nudges.empty():
            self._nudges.get()
