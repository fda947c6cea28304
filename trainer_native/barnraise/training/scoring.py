"""This module measures an update against its lease's first step, and against its round's others."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from barnraise.codecs.frame import Frame, Shapes, Source
from barnraise.coordination.audits import Dice
from barnraise.coordination.scores import MOST_OTHERS, Score
from barnraise.training.spectrum import decompose_gram

_MATRICES = 16
_SIDE = 128
_DAMPING = 0.1  # Over the mean eigenvalue.


class Scorer:
    """A scorer measures the updates of one round.

    It reads only secret blocks of a few hidden matrices, so a model of any size costs little.
    """

    def __init__(
        self, shapes: Shapes, hidden: Collection[str], updates: Sequence[Source], dice: Dice
    ) -> None:
        draws = torch.Generator().manual_seed(dice.choose("blocks", range(2**48)))
        names = sorted(hidden)
        chosen = [names[n] for n in torch.randperm(len(names), generator=draws)[:_MATRICES]]
        self._shapes = shapes
        self._sides = {
            name: [torch.randperm(side, generator=draws)[:_SIDE] for side in shapes[name]]
            for name in chosen
        }
        self._others = {source: self._blocks(source) for source in updates[: MOST_OTHERS + 1]}

    def score(self, update: Source, first_step: Source | None) -> Score:
        if not (blocks := self._others.get(update) or self._blocks(update)):
            return Score()
        others = [_direction(its) for source, its in self._others.items() if source != update]
        mean = _direction([torch.stack(others).sum(0)]) if others else None
        return Score(
            _share_of_step(blocks, self._blocks(first_step)) if first_step else None,
            None if mean is None else float(_direction(blocks) @ mean),
        )

    def _blocks(self, source: Source) -> list[Tensor]:
        frame = Frame(source, self._shapes)
        return [frame[name][rows][:, columns] for name, (rows, columns) in self._sides.items()]


def _direction(blocks: Sequence[Tensor]) -> Tensor:
    values = torch.cat([block.flatten() for block in blocks])
    return torch.nn.functional.normalize(values, dim=0, eps=1e-30)


def _share_of_step(update: Sequence[Tensor], step: Sequence[Tensor]) -> float | None:
    """Return the least-squares slope of the update on the step, with its rows and columns whitened.

    A few directions hold most of a step. Any training rows would give those, and later steps repeat
    or undo them. What whitening the step brings out is peculiar to the batch, and stays in the
    update as it was.
    """
    overlap = square = 0.0
    for claimed, true in zip(update, step, strict=True):
        if peak := true.abs().max():
            signs = true / peak  # [rows, columns]
            dual = _damped_inverse(signs @ signs.T) @ signs @ _damped_inverse(signs.T @ signs)
            overlap += float((claimed * dual).sum() * peak)
            square += float((true * dual).sum() * peak)
    return overlap / square if square > 0 else None


def _damped_inverse(gram: Tensor) -> Tensor:
    levels, axes = decompose_gram(gram)
    return (axes / (levels / levels.mean() + _DAMPING)) @ axes.T
