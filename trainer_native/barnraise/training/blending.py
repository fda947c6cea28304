"""This module blends several fine-tunes of a base, by adding up what each has learnt."""

from collections.abc import Sequence
from pathlib import Path

import torch

from barnraise.codecs.frame import Shapes
from barnraise.models.tensor_files import TensorWriter
from barnraise.models.weights import Tensors


def write_blend(
    base: Tensors, parts: Sequence[tuple[Tensors, float]], shapes: Shapes, result: Path
) -> None:
    """Write the base plus the weighted changes of the parts.

    Each part is a whole model with its weight. A tensor that the base lacks began as zeros.
    """
    with result.open("wb") as file:
        writer = TensorWriter(file, shapes)
        for name, shape in shapes.items():
            start = base[name].float() if name in base else torch.zeros(shape)
            writer.add(name, sum((weight * (part[name] - start) for part, weight in parts), start))
