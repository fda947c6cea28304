"""What the devices of one measurement share, and what they have seen."""

import asyncio
import math
from collections import Counter, defaultdict

import torch

from barnraise.codecs.frame import FrameWriter

_SIZE = 1e-6
"""Of an update's values. One step at the lowest rate can move a weight by more."""
_ARRIVING_AT_ONCE = 12


class World:
    def __init__(self, shape, shapes):
        self.shape, self._shapes = shape, {name: tuple(size) for name, size in shapes.items()}
        self.door = asyncio.Semaphore(_ARRIVING_AT_ONCE)
        self.all_connected, self.all_working = asyncio.Event(), asyncio.Event()
        self.began_at = math.inf
        """When all were working. Each run's first round ends at its own phase after that."""
        self.errors, self.counts, self.seconds = Counter(), Counter(), defaultdict(list)
        self._writers = {}

    def frame(self, codec):
        """Noise, which differs from every other frame's in one tensor."""
        if not (writer := self._writers.get(str(codec))):
            writer = self._writers[str(codec)] = FrameWriter(self._shapes, codec)
            for name, size in self._shapes.items():
                writer.add(name, _SIZE * torch.randn(size))
        name = min(self._shapes, key=lambda name: math.prod(self._shapes[name]))
        writer.add(name, _SIZE * torch.randn(self._shapes[name]))
        return writer.finish()
