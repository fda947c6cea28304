"""The supervisor's handle on the training process."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from barnraise.agent import orders
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.work import Hardware


class TrainerError(BarnraiseError):
    """The training process failed, and has ended."""


class Trainer:
    def __init__(self, device: str, threads: int, log: Path) -> None:
        self._command = [sys.executable, "-P", "-m", "barnraise.agent.child", device, str(threads)]
        self._log = log
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> Hardware:
        """Start a process that holds no weights."""
        self.stop()
        with self._log.open("wb") as log:
            # In a group of its own, so that Ctrl-C reaches the supervisor alone.
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        reply = self._exchange(None)
        assert isinstance(reply, orders.Ready)
        return reply.hardware

    def follow(self, order: orders.Follow) -> str:
        reply = self._exchange(order)
        assert isinstance(reply, orders.Holding)
        return reply.hash

    def tune(self, order: orders.Tune) -> None:
        reply = self._exchange(order)
        assert isinstance(reply, orders.Tuned)

    def try_out(self, order: orders.TryOut) -> orders.Tried:
        reply = self._exchange(order)
        assert isinstance(reply, orders.Tried)
        return reply

    def ask(self, order: orders.Ask) -> orders.Answered:
        reply = self._exchange(order)
        assert isinstance(reply, orders.Answered)
        return reply

    def train(
        self, order: orders.Train | orders.RunAhead, carry_on: Callable[[int], bool]
    ) -> orders.Trained:
        reply = self._see_through(order, carry_on)
        assert isinstance(reply, orders.Trained)
        return reply

    def run_errand(
        self, order: orders.RunErrand, carry_on: Callable[[int], bool]
    ) -> orders.Replayed | orders.Measured:
        reply = self._see_through(order, carry_on)
        assert isinstance(reply, orders.Replayed | orders.Measured)
        return reply

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def kill(self) -> None:
        """From any thread. Whoever is waiting for the process gets a `TrainerError`."""
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()

    def _see_through(self, order: orders.Order, carry_on: Callable[[int], bool]) -> orders.Reply:
        reply = self._exchange(order)
        while isinstance(reply, orders.Progress):
            reply = self._exchange(orders.CarryOn(yes=carry_on(reply.steps)))
        return reply

    def _exchange(self, order: orders.Order | None) -> orders.Reply:
        process = self._process  # Another thread may stop it meanwhile.
        if not (process and process.stdin and process.stdout):
            raise TrainerError("The training process was stopped.")
        line = b""
        with suppress(OSError, ValueError):  # If the process has ended, reading finds that out.
            if order:
                process.stdin.write(order.model_dump_json().encode() + b"\n")
                process.stdin.flush()
        with suppress(ValueError):
            line = process.stdout.readline()
        if not line.endswith(b"\n"):
            raise TrainerError(
                f"The training process ended with status {process.wait()}. "
                f"It may have run out of memory; {self._log} has its last words."
            )
        if isinstance(reply := orders.REPLIES.validate_json(line), orders.Failed):
            raise TrainerError(reply.reason)
        return reply
