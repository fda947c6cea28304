"""A trainer is the supervisor's handle on the training process."""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeVar

import psutil

from barnraise.agent import orders
from barnraise.agent.errors import OutOfMemoryError, TrainerError, YieldedError
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.work import Hardware, Replay

Reply = TypeVar("Reply", bound=orders.Reply)

CHILD_MODULE = "barnraise.agent.child"
_KILLED = -9
"""A process ends with this status when the system kills it for lack of memory."""


class Trainer:
    def __init__(self, log: Path) -> None:
        self.log = log
        self.setup: orders.Setup | None = None
        """This is the setup of the current process, or None while there is no process."""
        self.busy_with: orders.Order | orders.Setup | None = None
        self.replies = 0
        self._process: subprocess.Popen[bytes] | None = None
        self._killed_for: BarnraiseError | None = None
        self._writing = threading.Lock()

    def start(self, setup: orders.Setup) -> Hardware:
        """Start a process that holds no weights."""
        self.launch(setup)
        return self.await_ready(setup)

    def await_ready(self, setup: orders.Setup) -> Hardware:
        return self._obtain(orders.Ready, setup).hardware

    def launch(self, setup: orders.Setup) -> None:
        """Start a new process in place of any old one, without waiting for it to be ready."""
        self.stop()
        self.log.write_bytes(b"")
        with self.log.open("ab") as log:
            # In a group of its own, so that Ctrl-C reaches the supervisor alone. If the supervisor
            # dies while that group is suspended, the system ends it.
            self._process = subprocess.Popen(
                self._command(setup),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_environment(setup),
                process_group=0 if os.name == "posix" else None,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        self.setup, self._killed_for = setup, None
        if setup.low_priority:
            _lower_priority(self._process.pid)

    def await_failure(self) -> NoReturn:
        """Wait for the process to end, and raise the reason.

        This is for a process that takes its orders from another rank.
        """
        while True:
            self._receive()

    def follow(self, order: orders.Follow) -> str:
        return self._obtain(orders.Holding, order).hash

    def do(self, order: orders.Tune | orders.SaveSnapshot) -> None:
        self._obtain(orders.Done, order)

    def try_out(self, order: orders.TryOut) -> orders.Tried:
        return self._obtain(orders.Tried, order)

    def ask(self, order: orders.Ask) -> orders.Answered:
        return self._obtain(orders.Answered, order)

    def train(
        self, order: orders.Train | orders.RunAhead, carry_on: Callable[[int], bool]
    ) -> orders.Trained:
        return self._obtain(orders.Trained, order, lambda done: carry_on(done.steps))

    def run_inspection(
        self, order: orders.RunInspection, carry_on: Callable[[int], bool]
    ) -> orders.Replayed | orders.Measured:
        if isinstance(order.task, Replay):
            return self._obtain(orders.Replayed, order, lambda done: carry_on(done.steps))
        return self._obtain(orders.Measured, order, lambda done: carry_on(done.steps))

    def on_stage(
        self,
        order: orders.TakeStage | orders.JoinPipeline | orders.Write,
        carry_on: Callable[[orders.Progress], bool] = lambda _: True,
    ) -> orders.Staged:
        return self._obtain(orders.Staged, order, carry_on)

    def examine(self, order: orders.Examine) -> orders.Examined:
        return self._obtain(orders.Examined, order)

    def check_answer(self, order: orders.CheckAnswer) -> list[float]:
        return self._obtain(orders.Checked, order).regrets

    @property
    def pid(self) -> int | None:
        return process.pid if (process := self._process) else None

    def interrupt(self) -> None:
        """End the work in hand as soon as that loses no finished step. Any thread may call this."""
        match self.busy_with:
            case orders.Train() | orders.RunAhead() | orders.RunInspection(task=Replay()):
                self._send(orders.Interrupt())
            case orders.Setup() | orders.Tune() | orders.RunInspection() | orders.TakeStage():
                self.kill(YieldedError("The training process was stopped."))

    def kill(self, cause: BarnraiseError | None = None) -> None:
        """Kill the process, from any thread. Whoever is waiting for it gets `cause` as an error."""
        if process := self._process:
            self._killed_for = cause or TrainerError("The training process was stopped.")
            _kill_family(process)

    def stop(self) -> None:
        process, setup = self._process, self.setup
        self._process = self.setup = None
        if process:
            with suppress(OSError), process:
                _kill_family(process)
        if setup and setup.scratch:
            shutil.rmtree(setup.scratch, ignore_errors=True)

    def _command(self, setup: orders.Setup) -> list[str]:
        return [sys.executable, "-P", "-m", CHILD_MODULE, setup.model_dump_json()]

    def _obtain(
        self,
        kind: type[Reply],
        order: orders.Order | orders.Setup,
        carry_on: Callable[[orders.Progress], bool] = lambda _: True,
    ) -> Reply:
        self.busy_with = order
        try:
            if not isinstance(order, orders.Setup):
                self._send(order)
            while isinstance(reply := self._receive(), orders.Progress):
                self._send(orders.CarryOn(yes=carry_on(reply)))
        finally:
            self.busy_with = None
        if isinstance(reply, orders.Interrupted):
            raise YieldedError("The work was interrupted.")
        assert isinstance(reply, kind)
        return reply

    def _send(self, order: orders.Order) -> None:
        # If the process has ended, reading finds that out.
        with self._writing, suppress(OSError, ValueError):
            if (process := self._process) and process.stdin:
                process.stdin.write(order.model_dump_json().encode() + b"\n")
                process.stdin.flush()

    def _receive(self) -> orders.Reply:
        process, line = self._process, b""  # Another thread may stop it meanwhile.
        if not (process and process.stdout):
            raise TrainerError("The training process was stopped.")
        with suppress(ValueError):
            line = process.stdout.readline()
        self.replies += 1
        if not line.endswith(b"\n"):
            status = process.wait()
            self.stop()
            raise self._killed_for or (OutOfMemoryError if status == _KILLED else TrainerError)(
                f"The training process ended with status {status}. "
                f"It may have run out of memory; {self.log} has its last words."
            )
        if isinstance(reply := orders.REPLIES.validate_json(line), orders.Failed):
            self.stop()
            raise (OutOfMemoryError if reply.out_of_memory else TrainerError)(reply.reason)
        return reply


def _environment(setup: orders.Setup) -> dict[str, str]:
    if not setup.scratch:
        return dict(os.environ)
    setup.scratch.mkdir(parents=True, exist_ok=True)
    folders = ("TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
    own = dict.fromkeys(folders, str(setup.scratch))
    return os.environ | own | {"TORCHINDUCTOR_COMPILE_THREADS": str(setup.threads)}


def _lower_priority(pid: int) -> None:
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        process.nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))
        if sys.platform == "linux":
            process.ionice(psutil.IOPRIO_CLASS_BE, 7)
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")  # Ours goes first.


def _kill_family(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
