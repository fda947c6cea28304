"""This module cuts out a stage's piece of a base, a checkpoint or a patch.

The stage's devices then download no more than they need.
"""

from pathlib import Path

from safetensors.torch import save_file

from barnraise.codecs.frame import Frame, Shapes
from barnraise.models.tensor_files import TensorFile
from barnraise.pipeline.stage import Within
from barnraise.protocol.architectures import Architecture
from barnraise.protocol.stages import Span


def cut_weights(whole: Path, span: Span, architecture: Architecture, target: Path) -> None:
    save_file(dict(Within(TensorFile(whole), span, architecture)), target)


def cut_patch(
    whole: Path, shapes: Shapes, span: Span, architecture: Architecture, target: Path
) -> None:
    frame = Frame(whole, shapes)
    target.write_bytes(frame.with_only(Within(frame, span, architecture)))
