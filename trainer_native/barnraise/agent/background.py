"""This module trains while an agent waits, and fetches shards while it trains."""

import threading
from collections.abc import Callable, Collection
from contextlib import suppress

from barnraise.agent import orders
from barnraise.agent.errors import YieldedError
from barnraise.agent.trainer import Trainer
from barnraise.agent.transfers.cache import Cache
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.messages import Blob
from barnraise.protocol.work import HeadStartDone, RunBrief


class _Background:
    """This base class runs one job at a time, on a thread that never delays the agent's exit."""

    _thread: threading.Thread | None = None

    def _begin(self, job: Callable[[], None]) -> None:
        self.wait()
        self._thread = threading.Thread(target=job, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        if self._thread:
            self._thread.join()


class Prefetch(_Background):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def begin(self, run: RunBrief, shards: Collection[Blob], result_bytes: int) -> None:
        def fetch() -> None:
            with suppress(BarnraiseError, OSError):  # Whoever needs a shard fetches it again.
                self._cache.fetch_ahead(run, shards, result_bytes)

        self._begin(fetch)


class HeadStart(_Background):
    """A head start trains on while an update goes up, the site merges, and a patch comes down."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.done: HeadStartDone | None = None
        self._stopping = False
        self._error: BarnraiseError | None = None

    def begin(self, order: orders.RunAhead) -> None:
        def carry_on(steps: int) -> bool:
            self.done = HeadStartDone(lease=order.lease.id, steps=steps)
            return not self._stopping

        def train() -> None:
            try:
                carry_on(self._trainer.train(order, carry_on).steps)
            except YieldedError:
                self.done = None
            except BarnraiseError as error:
                self._error, self.done = error, None

        self._stopping = False
        carry_on(0)
        self._begin(train)

    def stop(self) -> None:
        """Stop the head start to free the training process, and keep the steps that are done."""
        self._stopping = True
        self.wait()
        if error := self._error:
            self._error = None
            raise error

    def drop(self) -> None:
        try:
            self.stop()
        finally:
            self.done = None
