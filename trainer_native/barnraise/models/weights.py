"""The float32 master copy of a model's weights, which is the same to the bit everywhere."""

import hashlib
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from barnraise.codecs.frame import decode_frame, shapes_of
from barnraise.models.building import Model
from barnraise.protocol.errors import BarnraiseError
from barnraise.protocol.work import Codec

Weights = dict[str, Tensor]


def weights_of(model: Model) -> Weights:
    return {name: p.detach().to("cpu", copy=True) for name, p in model.named_parameters()}


@torch.no_grad()
def load_into(model: Model, weights: Weights) -> None:
    parameters = dict(model.named_parameters())
    if shapes_of(parameters) != shapes_of(weights):
        raise BarnraiseError(
            "The run's weights do not fit the model that this version of transformers builds. "
            "Install the agent again with the line on the site's /contribute/ page."
        )
    for name, parameter in parameters.items():
        parameter.copy_(weights[name])


def weights_hash(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(f"{name} {'x'.join(map(str, weights[name].shape))}\n".encode())
        digest.update(weights[name].contiguous().numpy().astype("<f4", copy=False).data)
    return digest.hexdigest()


def apply_patch(weights: Weights, patch: bytes, codec: Codec) -> None:
    """One float32 subtraction for each value, which every processor rounds alike."""
    for name, step in decode_frame(patch, shapes_of(weights), codec):
        weights[name].sub_(step)


def dump_tensors(tensors: Weights) -> bytes:
    """For weights, this is a `model.safetensors` that `from_pretrained` reads."""
    return safetensors.torch.save(tensors, {"format": "pt"})


def load_tensors(path: Path) -> Weights:
    # Read, not mapped: the file may be removed while the tensors are still in use.
    return safetensors.torch.load(path.read_bytes())
