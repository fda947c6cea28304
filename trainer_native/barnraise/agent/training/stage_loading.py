"""This module loads a stage on a device and times it. Only the training process may import it."""

import math
import time
from pathlib import Path

import torch

from barnraise.agent.training.hardware import claim_memory
from barnraise.coordination.stage_memory import StageLoad
from barnraise.models.tensor_files import TensorFile
from barnraise.pipeline.stage import Stage
from barnraise.protocol.stages import Span
from barnraise.protocol.work import Hardware

_TRIAL_TOKENS = 64


def load_stage(
    load: StageLoad, span: Span, base: Path | None, weights: Path, hardware: Hardware
) -> Stage:
    fit = load.fit_into(span.first, span.end, claim_memory(hardware))
    frozen = TensorFile(base) if base else None
    stage = Stage(load.blueprint, span, frozen, TensorFile(weights), fit)
    stage.model.to(hardware.kind)
    return stage


def time_a_pass(stage: Stage, load: StageLoad) -> float:
    """Return a trial pass's operations per second, which serve until real work is measured."""
    count, device, seconds = min(_TRIAL_TOKENS, load.context), stage.model.device, math.inf
    inputs = {"input_ids": torch.zeros(1, count, dtype=torch.long, device=device)}
    before = torch.ones(1, count, stage.architecture.width, device=device)
    for _ in range(2):
        started = time.perf_counter()
        with torch.no_grad():
            stage.states_after(inputs, None if stage.is_first else before).sum().item()
        seconds = min(seconds, time.perf_counter() - started)
    layers = stage.span.end - stage.span.first
    return 2 * count * layers * stage.architecture.layer_parameters / seconds
