"""This module does a lease again, and measures how far apart two results are."""

import math
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
import torch

from barnraise.codecs.frame import Frame, Shapes, Source
from barnraise.coordination.verdicts import UNREADABLE, Distance
from barnraise.data.shards import Rows
from barnraise.models.weights import Tensors
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.traces import ROW, Trace
from barnraise.protocol.work import DataRange, Lease, VersionName
from barnraise.training.lease import CarryOn, Effort, do_head_start, do_lease
from barnraise.training.methods.device import DeviceHalf


def do_whole_lease(
    device: DeviceHalf,
    lease: Lease,
    weights_at: Callable[[VersionName], Tensors],
    rows_of: Callable[[Sequence[DataRange]], Rows],
    carry_on: CarryOn,
) -> tuple[bytes, Effort]:
    """Do a lease together with its head start.

    During the head start, `carry_on` is asked as though no step were done.
    """
    if head := lease.head_start:
        older = weights_at(head.start)
        do_head_start(device, older, rows_of(head.data), head, lease, lambda _: carry_on(0))
    return do_lease(device, weights_at(lease.start), rows_of(lease.data), lease, carry_on)


def do_traced_lease(
    device: DeviceHalf,
    lease: Lease,
    trace: Trace | None,
    weights_at: Callable[[VersionName], Tensors],
    rows_of: Callable[[Sequence[DataRange]], Rows],
    carry_on: CarryOn,
) -> tuple[bytes, bytes]:
    """Do a whole lease, and return its update, and the rows of its trace if one is asked for."""
    if not trace:
        return do_whole_lease(device, lease, weights_at, rows_of, carry_on)[0], b""

    def sample(tensor_of: Callable[[str], torch.Tensor]) -> torch.Tensor:
        places = sorted(trace.places.items())
        return torch.cat([tensor_of(name).flatten()[at].cpu() for name, at in places])

    head_start, start = (
        sample(weights_at(stretch.start).__getitem__)
        for stretch in (lease.head_start or lease, lease)
    )
    engine, rows, steps = device.engine, bytearray(), count(1)

    def note(done: int) -> bool:
        if (step := next(steps)) in trace.steps:
            change = (start if step > lease.head_steps else head_start) - sample(engine.weight)
            rows.extend(ROW.pack(*change.tolist()))
        return carry_on(done)

    update, _ = do_whole_lease(device, lease, weights_at, rows_of, note)
    # A lease that diverges ends early.
    return update, bytes(rows).ljust(len(trace.steps) * ROW.size, b"\0")


def distance_between(claim: Source, replay: Source, shapes: Shapes) -> Distance:
    unreadable = Distance(UNREADABLE, UNREADABLE)
    try:
        claimed, replayed = Frame(claim, shapes), Frame(replay, shapes)
        if set(claimed) != set(replayed) or not replayed:
            return unreadable
        squares = [(_square(claimed[name] - t), _square(t)) for name, t in replayed.items()]
    except RefusedError:
        return unreadable
    error, length = map(sum, zip(*squares, strict=True))
    if not math.isfinite(error + length):
        return unreadable
    ratios, sizes = [_ratio(*pair) for pair in squares], [math.prod(shapes[n]) for n in replayed]
    typical = np.quantile(ratios, 0.75, weights=sizes, method="inverted_cdf")
    return Distance(_ratio(error, length), float(typical))


def _square(tensor: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, dtype=torch.float64)) ** 2


def _ratio(error: float, length: float) -> float:
    if not length:
        return UNREADABLE if error else 0.0
    return min(math.sqrt(error / length), UNREADABLE)
