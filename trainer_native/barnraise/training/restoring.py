"""Making any past version whole again."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from barnraise.codecs.frame import Frame
from barnraise.models.tensor_files import TensorFile, TensorWriter


def restore(checkpoint: Path, patches: Sequence[Path], result: Path) -> None:
    """Write the weights that the patches lead to, one tensor at a time."""
    weights = TensorFile(checkpoint)
    with ExitStack() as stack:
        frames = [Frame(stack.enter_context(path.open("rb")), weights.shapes) for path in patches]
        writer = TensorWriter(stack.enter_context(result.open("wb")), weights.shapes)
        for name, tensor in weights.items():
            for frame in frames:
                if name in frame:
                    tensor.sub_(frame[name])
            writer.add(name, tensor)
