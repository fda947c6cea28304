"""A device's loop hands in its update, asks for work, catches up with the run, and trains."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from barnraise.agent.errors import OutOfMemoryError, ShortageError, TrainerError, YieldedError
from barnraise.agent.limits.brake import Brake
from barnraise.agent.limits.rations import Ration
from barnraise.agent.stage_runner import StageRunner
from barnraise.agent.status import Status
from barnraise.agent.transfers.backoff import Backoff
from barnraise.agent.transfers.cache import Cache
from barnraise.agent.transfers.log_checker import LogChecker
from barnraise.agent.transfers.peers import Peers
from barnraise.agent.transfers.uploader import HOPELESS, Uploader
from barnraise.agent.workshop import Workshop
from barnraise.client.overload import OverloadedError
from barnraise.client.transport import Transport
from barnraise.protocol import work
from barnraise.protocol.devices import Done
from barnraise.protocol.errors import BarnraiseError, RefusedError, UnreachableError
from barnraise.protocol.limits import MAX_PATIENCE_SECONDS
from barnraise.protocol.wording import counted, short_bytes

IDLE_SECONDS = 20.0
"""The training process ends when it has had no work for this long."""
_ROUND_END_SECONDS = 1.0
_LOOK_SECONDS = 0.5
_SHORTEST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.1, 3_600.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parts:
    site: Transport
    hardware: work.Hardware
    cache: Cache
    workshop: Workshop
    uploader: Uploader
    brake: Brake
    status: Status
    peers: Peers
    stage_runner: StageRunner
    log_checker: LogChecker


class Loop:
    def __init__(self, parts: Parts, ration: Ration, note: Callable[[str, bool], None]) -> None:
        """Set up the loop. `note` prints a line, and is told whether that line is routine."""
        self._site, self._hardware, self._cache = parts.site, parts.hardware, parts.cache
        self._workshop, self._uploader = parts.workshop, parts.uploader
        self._brake, self._status, self._note = parts.brake, parts.status, note
        self._peers, self._stage_runner = parts.peers, parts.stage_runner
        self._log_checker = parts.log_checker
        self.ration = self._applied = ration
        self._failed_run: int | None = None
        self._in_a_run, self._worked_at = True, time.monotonic()
        self._backoff = Backoff()
        # Unlike an Event, this queue is safe to use from a signal handler.
        self._nudges: SimpleQueue[None] = SimpleQueue()

    def run(self) -> None:
        """Work until told to leave. Raise only for errors that no retry can mend."""
        self._attempt(self._warm_up)
        while not self._brake.leaving:
            self._attempt(self._stand_by if self._brake.yielding else self._take_turn)
        self._workshop.close()
        try:
            self._hand_in()
        except BarnraiseError as error:
            kept = self._uploader.outbox.save()
            fate = "is kept for the next `barnraise run`" if kept else "is lost: the disk is full"
            self._note(f"{error} The update {fate}.", False)

    @property
    def is_outdated(self) -> bool:
        """Return whether the work in hand was taken under limits that have changed since.

        A change of shares does not count, because it needs no restart.
        """
        now, then = self.ration, self._applied
        return (now.setup, now.allowance) != (then.setup, then.allowance)

    def nudge(self) -> None:
        """End the loop's current wait. Any thread may call this."""
        self._nudges.put(None)

    def step_out(self) -> None:
        """Tell the site to stop counting on this device.

        Nothing is sent while an update waits in the outbox, because leaving would void that update.
        """
        if self._in_a_run and not self._uploader.outbox.waiting:
            self._site.post("device/leave/", Done)
            self._in_a_run = False

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except YieldedError:
            self._status.lease_share = 0.0
        except Exception as error:
            if isinstance(error, RefusedError) and error.code in HOPELESS:
                raise
            self._recover(error)

    def _warm_up(self) -> None:
        if not self._brake.yielding:
            self._open(None)

    def _stand_by(self) -> None:
        self._forget_nudges()
        reason = self._brake.yielding
        self._workshop.close()
        self._peers.close()
        if reason:
            self._hand_in()
            self._say_waiting(reason)
            self.step_out()
            self._rest(_LONGEST_WAIT_SECONDS)

    def _take_turn(self) -> None:
        if self._hand_in():
            self._status.work("waiting: the round has not closed yet")
            # The site holds a request until the next round opens, but not one with a head start.
            self._rest(_ROUND_END_SECONDS if self._workshop.head_start.done else 0)
        self._forget_nudges()  # Before asking, so that none that comes meanwhile is lost.
        if self._brake.is_on or self._brake.leaving:
            return
        if self.is_outdated:
            self._workshop.close()
            self._workshop.memory_shares.clear()
            self._applied = self.ration
        request, answer = self._ask()
        if isinstance(answer, work.Wait):
            self._backoff.reset()
            if answer.idle or not self._stage_runner.fetch_a_cached_expert(self._yield_to_news):
                self._wait(answer)
            return
        if isinstance(answer, work.Summons):
            self._stage_runner.testify(answer)
            return
        if not isinstance(answer, work.Posting):  # A stage cannot hash a whole version.
            self._log_checker.check(answer)
        run = answer.run
        self._status.join(run)
        try:
            with self._brake.watching(run.id):
                self._work_on(answer, request)
        except (TrainerError, ShortageError) as error:
            self._failed_run = run.id if isinstance(error, TrainerError) else None
            if isinstance(error, OutOfMemoryError):
                self._workshop.squeeze(run.id)
            raise
        self._worked_at = time.monotonic()

    def _ask(self) -> tuple[work.WorkRequest, work.Answer]:
        self._brake.release()
        # With a snapshot to load first, the device would not follow the answer's route.
        follows = self._workshop.is_loaded or not self._workshop.replica
        wants_links = follows and self._site.storage.is_worth_trying
        request = work.WorkRequest(
            hardware=self._hardware,
            allowance=self._log_checker.narrow(self._applied.allowance),
            bases=self._cache.bases(),
            cached=self._cache.links.cached() if wants_links else None,
            replica=self._workshop.replica,
            loading=not self._workshop.is_loaded,
            head_start=self._workshop.head_start.done,
            failed_run=self._failed_run,
            peers=self._peers.mode,
            stage=self._stage_runner.offer() if self._hardware.ranks == 1 else None,
            patience_seconds=0 if self._workshop.head_start.done else MAX_PATIENCE_SECONDS,
        )
        self._in_a_run = True
        answer = self._await_answer(request)
        self._failed_run = None
        return request, answer

    def _await_answer(self, request: work.WorkRequest) -> work.Answer:
        """Ask on another thread, since the site may hold the request until there is work.

        The device gives up on such a request only for a cause of its own. The site answers as soon
        as the run changes.
        """
        answer = futures.Future[work.Work]()

        def ask() -> None:
            try:
                answer.set_result(self._site.post("work/", work.Work, request))
            except BaseException as error:
                answer.set_exception(error)

        threading.Thread(target=ask, name="asking", daemon=True).start()
        while not futures.wait([answer], _LOOK_SECONDS).done:
            has_cause = self._brake.is_on or self._brake.leaving or self.is_outdated
            if has_cause and request.patience_seconds:
                self._failed_run = None
                raise YieldedError("The device asks again later.")
        return answer.result().root

    def _work_on(
        self, answer: work.Assignment | work.Inspection | work.Posting, asked: work.WorkRequest
    ) -> None:
        run = answer.run
        if isinstance(answer, work.Posting):
            self._take_post(answer)
            return
        self._stage_runner.forget()
        if isinstance(answer, work.Assignment):
            self._peers.share_in(run.id if answer.peers else None)
            self._cache.links.keep(answer.links)
        self._open(run)
        if (base := run.blueprint.base) and not self._workshop.is_loaded:
            self._status.work(f"fetching the base model, {short_bytes(base.size)}")
        if asked.replica and asked.replica.run == run.id and not self._workshop.is_loaded:
            self._workshop.load_snapshot(run)
        elif isinstance(answer, work.Inspection):
            self._run_inspection(answer)
        else:
            self._take_on(answer)

    def _take_post(self, posting: work.Posting) -> None:
        if not posting.chain:  # Its stage is loaded by then, and the run may be a cached expert's.
            if self._workshop.is_loaded:
                self._workshop.close()
            self._open(posting.run)
            self._peers.share_in(posting.run.id)
        if news := self._stage_runner.take(
            posting, lambda: self._brake.allows_lease(posting.run.id)
        ):
            self._note(f"{posting.run.project}: {news}", True)
        self._backoff.reset()

    def _open(self, run: work.RunBrief | None) -> None:
        if not self._workshop.is_open:
            self._status.work("loading torch")
        self._workshop.open(self._applied.setup, run)

    def _run_inspection(self, inspection: work.Inspection) -> None:
        task, route = inspection.task, f"errands/{inspection.id}"
        activity = "evaluating a checkpoint"
        if isinstance(task, work.Replay):
            activity = f"auditing a lease of {counted(task.lease.steps, 'step')}"
        self._status.work(activity)
        result = self._workshop.run_inspection(
            inspection, lambda _: self._brake.allows_inspection(inspection.run.id)
        )
        self._report(route, result)
        self._note(f"{inspection.run.project}: {activity}", True)
        self._backoff.reset()

    def _report(self, route: str, result: bytes | work.Measures) -> None:
        """Send an inspection's result, and retry while the site is overloaded.

        The result is in no outbox, so it is held here in the meantime.
        """
        while True:
            try:
                if isinstance(result, bytes):
                    self._uploader.send(f"{route}/replay/", work.Thanks, result)
                else:
                    self._site.post(f"{route}/measures/", work.Thanks, result)
                return
            except OverloadedError as error:
                self._status.wait(str(error).rstrip("."))
                self._keep_away(error.seconds)
                if self._brake.leaving or self._brake.yielding:
                    raise

    def _take_on(self, assignment: work.Assignment) -> None:
        run, route, lease = assignment.run, assignment.route, assignment.lease
        if not (goal := route[-1].version if route else lease and lease.start):
            self._rest(_ROUND_END_SECONDS)
            return
        self._status.work(f"catching up to version {goal.number}")
        self._workshop.follow(run, route, goal)
        if assignment.keep and self._workshop.keep(run, assignment.keep):
            self._peers.announce(run.id, assignment.keep)
        if lease and self._may_go_on(run):
            self._train(assignment, lease)
            self._backoff.reset()

    def _train(self, assignment: work.Assignment, lease: work.Lease) -> None:
        run, status, workshop = assignment.run, self._status, self._workshop
        status.work(f"training in round {lease.round}, {counted(lease.steps, 'step')}")

        def carry_on(steps: int) -> bool:
            if steps == 1:
                logger.info("Took the first step of round %d", lease.round)
            status.lease_share = steps / lease.steps
            return self._brake.allows_lease(run.id)

        trained = workshop.train(assignment, lease, self._uploader.outbox, carry_on)
        tokens = trained.steps * lease.batch * run.context
        status.tokens_per_second, status.lease_share = tokens / max(trained.seconds, 1e-6), 0.0
        self._note(
            f"{run.project}: round {lease.round}, {counted(trained.steps, 'step')}, "
            f"loss {trained.loss:.3f}, "
            f"{status.speed_text}, credit {status.credit_text}",
            True,
        )
        if not self._may_go_on(run):
            return
        if workshop.is_due_for_tuning(run, trained.seconds):
            self._hand_in()  # First, so that the round does not wait for this.
            status.work("finding the fastest way to train here")
            workshop.tune(run, lease)
        elif lease.next_head_start:
            workshop.run_ahead(run, lease, lease.next_head_start)

    def _may_go_on(self, run: work.RunBrief) -> bool:
        return not self._brake.leaving and self._brake.allows_lease(run.id)

    def _hand_in(self) -> bool:
        """Hand in the update that waits in the outbox, and return whether there was one."""
        if not self._uploader.outbox.waiting:
            return False
        self._status.activity = "uploading an update"
        if problem := self._uploader.hand_in():
            self._note(problem, False)
        return True

    def _wait(self, wait: work.Wait) -> None:
        self._status.activity = f"waiting: {wait.reason}"
        if wait.idle:
            self._workshop.head_start.drop()
            self._say_waiting(wait.reason)
        # A wait within a round is mentioned only if it lasts, or it would drown out the rest.
        seconds = min(max(wait.seconds, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS)
        if not self._rest(seconds, idle=wait.idle):
            self._status.wait(wait.reason)
            self._note(f"Waiting: {wait.reason}.", True)

    def _say_waiting(self, reason: str) -> None:
        self._status.run = ""
        self._status.wait(reason)
        self._note(f"Waiting: {reason}.", True)

    def _recover(self, error: Exception) -> None:
        if isinstance(error, OSError):
            error = ShortageError(f"the disk is full or cannot be written: {error}")
        elif not isinstance(error, BarnraiseError):
            logger.error("Unexpected error", exc_info=error)
            error = TrainerError(f"The agent hit an error, and will try again: {error!r}")
        if isinstance(error, TrainerError):
            self._workshop.abandon()
        self._forget_nudges()
        if isinstance(error, ShortageError):
            self._workshop.close()
            self._say_waiting(str(error))
            with suppress(BarnraiseError):
                self.step_out()
        else:
            self._status.wait(str(error).rstrip("."))
            self._note(str(error), False)
        if self._uploader.outbox.waiting:
            self._uploader.outbox.save()
        if isinstance(error, OverloadedError):
            self._keep_away(error.seconds)
        else:
            self._rest(self._backoff.next_seconds(), idle=isinstance(error, UnreachableError))

    def _keep_away(self, seconds: float) -> None:
        """Leave an overloaded site alone for this many seconds.

        Even the site's `wake` does not end the wait, since that message goes to every device at
        once.
        """
        until = time.monotonic() + seconds
        while not self._brake.leaving and (left := until - time.monotonic()) > 0:
            if self._brake.yielding and self._workshop.is_open:
                return
            self._rest(left)

    def _rest(self, seconds: float, idle: bool = False) -> bool:
        """Sleep, and return whether a nudge or the need to give way cut the sleep short."""
        if self._brake.yielding and self._workshop.is_open:
            return True
        if idle and self._workshop.is_open:
            if (left := self._worked_at + IDLE_SECONDS - time.monotonic()) <= 0:
                self._workshop.close()
            else:
                seconds = min(seconds, left)
        with suppress(Empty):
            self._nudges.get(timeout=0 if self._brake.leaving else seconds)
            return True
        return False

    def _yield_to_news(self) -> None:
        self._brake.check()
        if not self._nudges.empty():
            raise YieldedError("The download goes on later.")

    def _forget_nudges(self) -> None:
        while not self._nudges.empty():
            self._nudges.get()
