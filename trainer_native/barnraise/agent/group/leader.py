"""This module lets rank 0 lead its members, whose training processes start and end with its own."""

import socket
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from barnraise.agent import orders
from barnraise.agent.errors import OutOfMemoryError, TrainerError
from barnraise.agent.group import talk
from barnraise.agent.limits.courtesy import Signs
from barnraise.agent.machine.units import Unit
from barnraise.agent.trainer import Reply, Trainer
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.limits import MAX_NAME_LENGTH
from barnraise.protocol.work import Hardware

PATIENCE_SECONDS = 600.0
"""A rank that keeps the others waiting for so long within a step has hung."""
_STOPPING_SECONDS = 15.0


class Rank:
    """This class is rank 0's view of one member."""

    def __init__(self, hello: talk.Hello, line: talk.Line) -> None:
        self.hello, self.line = hello, line
        self.signs = Signs()
        self.signalled = self.gone = False
        self.failure: TrainerError | None = None
        """This is the error that ended the member's last training process, if any did."""
        self._running, self._changed = 0, threading.Condition()

    def start(self, setup: orders.Setup) -> None:
        with self._changed:
            self._running, self.failure = self._running + 1, None
        self.line.say(talk.Start(setup=setup))

    def await_end(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.gone or not self._running, _STOPPING_SECONDS)

    def listen(self, on_failure: Callable[[TrainerError], None]) -> None:
        for remark in self.line.listen():
            match remark:
                case talk.Sensed():
                    self.signs = remark.signs
                case talk.Signalled():
                    self.signalled = True
                case talk.Ended():
                    self._note_end(remark, on_failure)
        with self._changed:
            self.gone = True
            on_failure(TrainerError(f"Rank {self.hello.rank} has left the group."))
            self._changed.notify_all()

    def _note_end(self, ended: talk.Ended, on_failure: Callable[[TrainerError], None]) -> None:
        with self._changed:
            self._running -= 1
            if ended.failure and not self._running:
                kind = OutOfMemoryError if ended.out_of_memory else TrainerError
                failure = kind(ended.failure)
                if ended.failure != orders.LOST_TOUCH:
                    self.failure = failure = kind(f"Rank {self.hello.rank}: {ended.failure}")
                on_failure(failure)
            self._changed.notify_all()


class Group:
    def __init__(self, own: talk.Hello, members: Sequence[Rank], host: str) -> None:
        """Check that the ranks are alike, and make them a group.

        `host` is the address on which rank 0 listens. An empty string means every address.
        """
        self.own, self.members, self.host = own, members, host
        self.hellos = [own, *(member.hello for member in members)]
        for hello in self.hellos:
            _check_alike(own, hello)

    @property
    def unit(self) -> Unit:
        """Return rank 0's unit, with the combined hardware of all the ranks."""
        cards = [hello.unit.hardware for hello in self.hellos]
        least = min(hello.unit.hardware.memory_bytes // hello.sharers for hello in self.hellos)
        names = " or ".join(dict.fromkeys(card.description for card in cards))
        hardware = Hardware(
            kind=cards[0].kind,
            description=f"{len(cards)} ranks on {names}"[:MAX_NAME_LENGTH],
            memory_bytes=least * len(cards),
            ranks=len(cards),
        )
        return self.own.unit.model_copy(update={"hardware": hardware})

    def close(self) -> None:
        for member in self.members:
            member.line.close()


class GroupTrainer(Trainer):
    def __init__(
        self, log: Path, group: Group, setup_for: Callable[[talk.Hello], orders.Setup]
    ) -> None:
        super().__init__(log)
        self._group, self._setup_for, self._port = group, setup_for, 0
        for member in group.members:
            threading.Thread(target=member.listen, args=[self._fail], daemon=True).start()

    def launch(self, setup: orders.Setup) -> None:
        if gone := next((member for member in self._group.members if member.gone), None):
            raise TrainerError(f"Rank {gone.hello.rank} has left the group.")
        with socket.create_server((self._group.host, 0)) as free:
            self._port = free.getsockname()[1]
        super().launch(setup)
        for member in self._group.members:
            own = {"memory_share": setup.memory_share, "place": self._place(member.hello)}
            member.start(self._setup_for(member.hello).model_copy(update=own))

    def do(self, order: orders.Tune | orders.SaveSnapshot) -> None:
        """Carry out the order, unless it is to tune.

        A group is not tuned, because a trial that failed on one rank would leave the others
        waiting.
        """
        if not isinstance(order, orders.Tune):
            super().do(order)

    def stop(self) -> None:
        super().stop()
        for member in self._group.members:
            member.line.say(talk.Stop())
        for member in self._group.members:
            member.await_end()

    def _command(self, setup: orders.Setup) -> list[str]:
        return super()._command(setup.model_copy(update={"place": self._place(self._group.own)}))

    def _obtain(
        self,
        kind: type[Reply],
        order: orders.Order | orders.Setup,
        carry_on: Callable[[orders.Progress], bool] = lambda _: True,
    ) -> Reply:
        try:
            return super()._obtain(kind, order, carry_on)
        except TrainerError as error:
            causes = (member.failure for member in self._group.members if member.failure)
            raise (next(causes, error) if str(error) == orders.LOST_TOUCH else error) from None

    def _place(self, hello: talk.Hello) -> orders.Place:
        return orders.Place(
            rank=hello.rank,
            ranks=len(self._group.hellos),
            sharers=hello.sharers,
            host=self._group.host,
            port=self._port,
            patience_seconds=PATIENCE_SECONDS,
        )

    def _fail(self, cause: TrainerError) -> None:
        """Kill rank 0's training process with this cause, unless there is an earlier cause.

        If that process has already died, its death counts as the earlier cause.
        """
        if (process := self._process) and process.poll() is None and not self._killed_for:
            self.kill(cause)


def _check_alike(own: talk.Hello, other: talk.Hello) -> None:
    kinds = own.unit.hardware.kind, other.unit.hardware.kind
    if "mps" in kinds:
        raise BarnraiseError("Apple's GPUs cannot form a group. Add --device cpu.")
    if kinds[0] != kinds[1]:
        raise BarnraiseError(
            f"Rank 0 trains on {kinds[0]} and rank {other.rank} on {kinds[1]}. "
            "Give every rank the same --device."
        )
    if own.software != other.software:
        raise BarnraiseError(
            f"Rank 0 has {own.software}, and rank {other.rank} has {other.software}. "
            "Install the same on every machine."
        )
