"""`python -m tests.benchmarks.gpu WORKLOADS [PART...]`. Finished parts are kept in .bench/."""

import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from barnraise.agent.machine.capacity import processors
from barnraise.agent.training.hardware import all_hardware
from barnraise.data.recipes import read_recipe
from tests.benchmarks import report
from tests.benchmarks.gpu import memory, merges, quality, replays, speed, stand_in
from tests.benchmarks.gpu.rig import Bench

PARTS = {"speed": speed, "memory": memory, "replays": replays, "merges": merges, "quality": quality}
_TWIN_CHARACTERS = 60_000


def run_part(name, kind, text, scratch):
    started = time.monotonic()
    with TemporaryDirectory(dir=scratch) as folder:
        figures = PARTS[name].measure(Bench(kind, text, Path(folder)))
    getattr(torch, kind).empty_cache()
    figures[f"seconds_for_{name}"] = round(time.monotonic() - started)
    print(figures, file=sys.stderr)
    return figures


def measure(workloads, scratch):
    if unknown := set(names := sys.argv[2:] or PARTS) - set(PARTS):
        sys.exit(f"There is no part {unknown.pop()}. Choose from {', '.join(PARTS)}.")
    card = all_hardware()[0].hardware
    text = Path(read_recipe(workloads / "wide.toml").data.files[0].path)
    kind, description = card.kind, card.description
    if card.is_card:
        torch.set_num_threads(int(processors()))
    else:
        kind, description = stand_in.KIND, "none, so these are a tiny twin's figures"
        (scratch / "text.txt").write_text(text.read_text()[:_TWIN_CHARACTERS])
        text = scratch / "text.txt"
    figures = {"card": description, "torch": torch.__version__}
    for name in names:
        part = partial(run_part, name, kind, text, scratch)
        key = f"gpu-{description.replace(' ', '-').replace('/', '-')}-{name}"
        figures |= report.kept_for_this_code(key, part) if card.is_card else part()
    return figures


if __name__ == "__main__":
    report.main(measure)
