"""This module finds out by trial whether mixed precision and `torch.compile` pay on this device."""

import logging
import time

import torch

from barnraise.data.shards import Rows
from barnraise.training.bfloat16 import has_fast_bfloat16
from barnraise.training.engine import Engine

_TRIAL_SECONDS = 1.0
_FEWEST_TRIAL_STEPS = 2
_WORTHWHILE = 0.95

logger = logging.getLogger(__name__)


def tune(engine: Engine, rows: Rows, compiling: bool) -> None:
    """Keep whichever of the settings make a step on `rows` faster. No weight changes."""
    best = _step_seconds(engine, rows)
    if has_fast_bfloat16(engine.model.device):
        engine.mixed_precision = not engine.mixed_precision
        if (seconds := _step_seconds(engine, rows)) < _WORTHWHILE * best:
            best = seconds
        else:
            engine.mixed_precision = not engine.mixed_precision
    if compiling:
        torch.compiler.set_stance("default")
        engine.compile()
        try:
            pays = _step_seconds(engine, rows) < _WORTHWHILE * best
        except Exception:  # Most often there is no C++ compiler, or no Triton.
            logger.warning("torch.compile does not work here", exc_info=True)
            pays = False
        # Rows of another shape must not stall a lease for minutes of compiling.
        torch.compiler.set_stance("eager_on_recompile")
        if not pays:
            engine.uncompile()
    engine.clear_gradients()


def _step_seconds(engine: Engine, rows: Rows) -> float:
    """Return the time of the quickest of some steps.

    The first step is not counted, since it warms up and may compile.
    """
    times: list[float] = []
    while len(times) <= _FEWEST_TRIAL_STEPS or sum(times[1:]) < _TRIAL_SECONDS:
        start = time.perf_counter()
        engine.compute_gradients(rows, clip=1.0)
        times.append(time.perf_counter() - start)
    return min(times[1:])
