"""Doing a lease again, and measuring how far two results are apart."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from barnraise.codecs.frame import Frame, Shapes, Source
from barnraise.coordination.verdicts import UNREADABLE, Distance
from barnraise.data.shards import Rows
from barnraise.models.weights import Tensors
from barnraise.protocol.errors import RefusedError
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
    """With its head start, which `carry_on` is asked about as though no step were done."""
    if head := lease.head_start:
        older = weights_at(head.start)
        do_head_start(device, older, rows_of(head.data), head, lease, lambda _: carry_on(0))
    return do_lease(device, weights_at(lease.start), rows_of(lease.data), lease, carry_on)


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
