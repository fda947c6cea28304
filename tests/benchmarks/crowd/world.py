"""A world holds what the devices of one process share, and what they have seen."""

import asyncio
import math
import os
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from barnraise.protocol import work
from tests.benchmarks.crowd.remote import Remote

HARDWARE = work.Hardware(kind="cpu", description="Test CPU", memory_bytes=2**34)
_ARRIVING_AT_ONCE = 12


class World:
    def __init__(self, shape, runs, blobs, is_first_release):
        self.shape, self.is_first_release = shape, is_first_release
        self.runs = {run.id: run for run in runs}
        self._places, self._blobs = {run.id: place for place, run in enumerate(runs)}, blobs
        self.door = asyncio.Semaphore(_ARRIVING_AT_ONCE)
        self.warming_up, self.begun = asyncio.Event(), asyncio.Event()
        self.began_at = math.inf
        self.errors, self.counts, self.seconds = Counter(), Counter(), defaultdict(list)
        trainer = "tests.benchmarks.crowd.training:SharedReplica"
        self.trainer, self._turns = Remote(trainer, runs[0], HARDWARE, blobs), ThreadPoolExecutor(1)
        self._following = {}

    async def round_ends_at(self, run, lease):
        """Return when the timetable next ends a round of the run. It may have to begin first.

        The timetable does not wait for the site, so a slow site is not asked for any less.
        """
        place, period = self._places[run], self.shape.period_seconds
        if (place, lease.round) == (0, 1):
            await self.warming_up.wait()
            return time.monotonic()
        await self.begun.wait()
        first = self.began_at + self.shape.first_end_seconds(place)
        return first + period * (lease.round - 1)

    def keep(self, blob, content):
        if not (path := self._blobs / blob.hash).exists():
            (draft := self._blobs / f"download-{os.getpid()}").write_bytes(content)
            draft.replace(path)

    async def follow(self, held, hop):
        """Return the hash that a hop gives. It is worked out for the first device that asks."""
        key = hop.blob.hash, held and held.hash
        if key not in self._following:
            self._following[key] = self.compute("follow", held, hop)
        return await self._following[key]

    def compute(self, method, *arguments):
        """Return a future for what that method of the `SharedReplica` returns."""
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._turns, self.trainer.call, method, *arguments)
