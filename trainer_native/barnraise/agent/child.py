"""This module is the training process, which runs as `python -m barnraise.agent.child SETUP`.

The process obeys orders on its standard input, and ends when that closes. It has no token, and uses
no network unless it is a rank of a group. A stage's envelopes go through its agent.
"""

import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import BinaryIO

from barnraise import collector

if __name__ == "__main__":
    collector.collect_rarely()

import torch

from barnraise.agent import orders
from barnraise.agent.training.hardware import release_memory, take_hardware
from barnraise.agent.training.replica import Build, Replica, engine_alone
from barnraise.agent.training.station import Station
from barnraise.protocol.errors import BarnraiseError
from barnraise.training.engine import StepInterruptedError
from barnraise.training.out_of_memory import is_out_of_memory

_REPORT_EVERY_SECONDS = 0.25


class Child:
    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._orders: SimpleQueue[orders.Order] = SimpleQueue()
        self._interrupted = threading.Event()

    def serve(self, setup: orders.Setup) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        hardware = take_hardware(setup.device, setup.memory_bytes, setup.memory_share)
        build: Build = partial(engine_alone, is_interrupted=self._interrupted.is_set)
        if setup.place:
            from barnraise.agent.group.ranks import take_part  # It takes seconds to import.

            build = take_part(setup, hardware)
        self.reply(orders.Ready(hardware=hardware))
        replica, station = None, Station(hardware, self._report)
        while True:
            if isinstance(order := self._orders.get(), orders.OnStage):
                replica = None
                self.reply(station.work(order))
                continue
            station.leave()
            if isinstance(order, orders.OnRun) and not (replica and replica.serves(order.run)):
                replica = None  # Free the old model before building the new one.
                release_memory()
                replica = Replica(order.run, hardware, order.blobs, build)
            assert replica
            try:
                self.reply(self._work(replica, order))
            except StepInterruptedError:
                self.reply(orders.Interrupted())

    def _work(self, replica: Replica, order: orders.Order) -> orders.Reply:
        if isinstance(order, orders.Follow):
            return orders.Holding(hash=replica.follow(order))
        if isinstance(order, orders.RunInspection):
            result = replica.run_inspection(order, self._pacer(math.inf, _REPORT_EVERY_SECONDS))
            # Part of a replay would count as a false one.
            return orders.Interrupted() if self._interrupted.is_set() else result
        if isinstance(order, orders.SaveSnapshot):
            replica.save_snapshot(order)
            return orders.Done()
        if isinstance(order, orders.Train):
            return replica.train(order, self._pacer(order.lease.seconds, _REPORT_EVERY_SECONDS))
        if isinstance(order, orders.RunAhead):  # The next lease waits for it to stop.
            return replica.run_ahead(order, self._pacer(math.inf, 0))
        if isinstance(order, orders.TryOut):
            return replica.try_out(order)
        if isinstance(order, orders.Ask):
            return replica.answer(order)
        if isinstance(order, orders.CheckAnswer):
            return replica.check_answer(order)
        assert isinstance(order, orders.Tune)
        replica.tune(order)
        return orders.Done()

    def reply(self, reply: orders.Reply) -> None:
        self._outgoing.write(reply.model_dump_json().encode() + b"\n")
        self._outgoing.flush()

    def _listen(self) -> None:
        try:
            for line in self._incoming:
                order = orders.ORDERS.validate_json(line)
                if isinstance(order, orders.Interrupt) or order == orders.CarryOn(yes=False):
                    self._interrupted.set()
                elif not isinstance(order, orders.CarryOn):
                    self._interrupted.clear()
                if not isinstance(order, orders.Interrupt):
                    self._orders.put(order)
        finally:
            os._exit(0)

    def _pacer(self, seconds: float, every_seconds: float) -> Callable[[int], bool]:
        """Return a function that says, between steps, whether to go on.

        The function keeps to a deadline `seconds` from now, and asks the supervisor at most once in
        `every_seconds`.
        """
        deadline, report_at = time.monotonic() + seconds, 0.0

        def carry_on(steps: int) -> bool:
            nonlocal report_at
            if (now := time.monotonic()) >= report_at:
                report_at = now + every_seconds
                self._report(orders.Progress(steps=steps))
            return now < deadline and not self._interrupted.is_set()

        return carry_on

    def _report(self, progress: orders.Progress) -> bool:
        """Send progress to the supervisor, wait for its answer, and return whether to go on."""
        self.reply(progress)
        self._orders.get()
        return not self._interrupted.is_set()


def main() -> None:
    setup = orders.Setup.model_validate_json(sys.argv[1])
    # Libraries print and may read, so the orders and the replies get the pipes to themselves.
    child = Child(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Slurm and systemd signal every process of a job, and the steps done must be handed in first.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    logging.basicConfig()
    logging.getLogger("barnraise").setLevel(logging.INFO)
    torch.set_num_threads(setup.threads)
    collector.collect_as_usual()
    try:
        child.serve(setup)
    except BrokenPipeError:
        pass
    except Exception as error:
        logging.exception("Training failed")
        child.reply(_failure(error))
    os._exit(1)  # The listening thread holds the pipe.


def _failure(error: Exception) -> orders.Failed:
    if isinstance(error, BarnraiseError):
        return orders.Failed(reason=str(error))
    if is_out_of_memory(error):
        return orders.Failed(reason="Training ran out of memory.", out_of_memory=True)
    if isinstance(error, torch.distributed.DistError) or "gloo/transport" in str(error):
        return orders.Failed(reason=orders.LOST_TOUCH)
    return orders.Failed(reason=f"Training failed with {type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
