"""A crowd is the devices of one process. `measuring` tells it when each part begins."""

import asyncio
import gc
from collections import Counter, defaultdict

from barnraise.protocol import work
from barnraise_web.infra import open_files
from tests.benchmarks.crowd.device import Device
from tests.benchmarks.crowd.remote import crash
from tests.benchmarks.crowd.world import World

MOST_DEVICES = 10_000
"""Each device needs a file descriptor or two, and many systems give a process 20,000 or so."""


class Crowd:
    def __init__(self, shape, runs, devices, blobs, is_first_release):
        open_files.allow_many()
        runs = [work.RunBrief.model_validate(run) for run in runs]
        self._world = World(shape, runs, blobs, is_first_release)
        self._devices = [Device(self._world, **known) for known in devices]
        self._lives = []

    async def start_training(self):
        """Return the id of the training process, once that is ready."""
        await self._world.compute("is_ready")
        return self._world.trainer.popen.pid

    async def arrive(self):
        self._lives = [asyncio.create_task(device.live()) for device in self._devices]
        for life in self._lives:
            life.add_done_callback(lambda ended: crash(ended.exception()))
        await self._all([device.checked_in.wait() for device in self._devices], "connected")

    async def warm_up(self):
        """Have one device of each run ask for work, and then let the first run's round end."""
        askers = {device.replica.run: device for device in self._devices if device.replica}
        await self._all([device.ask_again() for device in askers.values()], "had an answer")
        gc.freeze()  # Or this process's own pauses would count as the site's.
        self._world.warming_up.set()

    def begin(self, began_at):
        self._world.began_at = began_at
        self._world.begun.set()

    def open_window(self):
        self._world.counts, self._world.seconds = Counter(), defaultdict(list)

    def seen(self):
        """Return the errors since the start, and the counts and times since the window opened."""
        world = self._world
        connected = Counter(connected=sum(device.connected for device in self._devices))
        return world.errors, world.counts + connected, dict(world.seconds)

    def welcomes_since(self, moment):
        return [d.welcomed_at for d in self._devices if d.connected and d.welcomed_at > moment]

    async def _all(self, steps, what):
        if tasks := [asyncio.create_task(step) for step in steps]:
            done, late = await asyncio.wait(tasks, timeout=self._world.shape.patience_seconds)
            self._world.errors += Counter({f"never {what}": len(late)})
            for task in done:
                task.result()
