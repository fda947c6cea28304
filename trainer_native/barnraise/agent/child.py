"""The training process: `python -m barnraise.agent.child DEVICE THREADS`.

It obeys orders on its standard input, and ends when that closes. It has no token and no network.
"""

import gc
import logging
import math
import os
import sys
import time
import traceback
from collections.abc import Callable
from typing import BinaryIO

import torch

from barnraise.agent import orders
from barnraise.agent.hardware import choose_hardware, release_memory
from barnraise.agent.replica import Replica
from barnraise.protocol.errors import BarnraiseError

_REPORT_EVERY_SECONDS = 0.25


class Child:
    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def serve(self, wanted: str) -> None:
        hardware = choose_hardware(wanted)
        self.reply(orders.Ready(hardware=hardware))
        replica = None
        while True:
            order = self._next_order()
            if isinstance(order, orders.OnRun) and not (replica and replica.serves(order.run)):
                replica = None  # Free the old model before building the new one.
                release_memory()
                replica = Replica(order.run, hardware, order.blobs)
            assert replica
            self.reply(self._work(replica, order))

    def _work(self, replica: Replica, order: orders.Order) -> orders.Reply:
        if isinstance(order, orders.Follow):
            return orders.Holding(hash=replica.follow(order))
        if isinstance(order, orders.RunErrand):
            return replica.run_errand(order, self._pacer(math.inf, _REPORT_EVERY_SECONDS))
        if isinstance(order, orders.Train):
            return replica.train(order, self._pacer(order.lease.seconds, _REPORT_EVERY_SECONDS))
        if isinstance(order, orders.RunAhead):  # The next lease waits for it to stop.
            return replica.run_ahead(order, self._pacer(math.inf, 0))
        if isinstance(order, orders.TryOut):
            return replica.try_out(order)
        if isinstance(order, orders.Ask):
            return replica.answer(order)
        assert isinstance(order, orders.Tune)
        replica.tune(order)
        return orders.Tuned()

    def reply(self, reply: orders.Reply) -> None:
        self._outgoing.write(reply.model_dump_json().encode() + b"\n")
        self._outgoing.flush()

    def _next_order(self) -> orders.Order:
        if line := self._incoming.readline():
            return orders.ORDERS.validate_json(line)
        sys.exit(0)

    def _pacer(self, seconds: float, every_seconds: float) -> Callable[[int], bool]:
        """Between steps: keep to the lease's time, and now and then ask whether to go on."""
        deadline, report_at = time.monotonic() + seconds, 0.0

        def carry_on(steps: int) -> bool:
            nonlocal report_at
            if (now := time.monotonic()) >= report_at:
                report_at = now + every_seconds
                self.reply(orders.Progress(steps=steps))
                if self._next_order() != orders.CarryOn(yes=True):
                    return False
            return now < deadline

        return carry_on


def main() -> None:
    # Libraries print, so the replies get standard output to themselves.
    child = Child(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    logging.basicConfig()
    logging.getLogger("barnraise").setLevel(logging.INFO)
    torch.set_num_threads(int(sys.argv[2]))
    gc.freeze()  # Or each full collection would walk all that torch imported.
    try:
        child.serve(sys.argv[1])
    except BrokenPipeError:
        pass
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, BarnraiseError):
            reason = str(error)
        elif isinstance(error, MemoryError) or "memory" in str(error):
            reason = "Training ran out of memory."
        else:
            reason = f"Training failed with {type(error).__name__}: {error}"
        child.reply(orders.Failed(reason=reason))


if __name__ == "__main__":
    main()
