"""The agent's training process, which also writes its fits and its card's peak into a file."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import torch

from barnraise.agent import child, orders
from barnraise.training.engine import Engine
from tests.benchmarks.gpu import stand_in


def watch(kind, path):
    backend, fits = getattr(torch, kind), []
    refit, reply, release = Engine._refit, child.Child.reply, child.release_memory

    def begin_a_run():
        release()
        fits.clear()
        backend.reset_peak_memory_stats()

    def note_the_fit(engine, fit):
        fits.append(asdict(fit))
        refit(engine, fit)

    def note_the_peak(self, message):
        if not isinstance(message, orders.Progress):
            path.write_text(json.dumps({"fits": fits, "peak": backend.max_memory_allocated()}))
        reply(self, message)

    Engine._refit, child.Child.reply = note_the_fit, note_the_peak
    child.release_memory = begin_a_run


if __name__ == "__main__":
    notes = Path(sys.argv.pop(1))
    kind = orders.Setup.model_validate_json(sys.argv[1]).device
    if kind == stand_in.KIND:
        stand_in.install()
    if kind != "cpu":
        watch(kind, notes)
    child.main()
