"""From a round's updates to a patch."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

import torch

from barnraise.codecs.frame import decode_frame, encode_frame, shapes_of
from barnraise.models.weights import Weights, apply_patch
from barnraise.protocol.methods import PATCH_CODEC, UPDATE_CODEC
from barnraise.protocol.recipe import MethodSection
from barnraise.training.methods.default import outer_settings, outer_step


@dataclass
class MergeState:
    """All that a merge carries from one version to the next, apart from the weights."""

    momentum: Weights
    error: Weights
    """What rounding has kept out of the patches so far."""

    @classmethod
    def zero(cls, weights: Weights) -> Self:
        return cls(_zeros_like(weights), _zeros_like(weights))

    @classmethod
    def from_tensors(cls, tensors: Weights) -> Self:
        groups: dict[str, Weights] = {"momentum": {}, "error": {}}
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups[group][name] = tensor
        return cls(**groups)

    def to_tensors(self) -> Weights:
        return {
            f"{g}/{name}": t for g, tensors in vars(self).items() for name, t in tensors.items()
        }


def merge(
    weights: Weights,
    state: MergeState,
    updates: Iterable[tuple[bytes, float]],
    hidden: Collection[str],
    settings: MethodSection,
) -> bytes:
    """Merge updates, each with its share, and return the patch. Moves `weights` and `state`.

    The weights move by the decoded patch, exactly as every replica's will.
    """
    shapes = shapes_of(weights)
    mean, shares = _zeros_like(weights), []
    for update, share in updates:
        shares.append(share)
        for name, change in decode_frame(update, shapes, UPDATE_CODEC):
            mean[name].add_(change, alpha=share)

    rate, decay = outer_settings(shares, settings)
    for name, owed in state.error.items():
        owed.add_(outer_step(mean.pop(name), state.momentum[name], name in hidden, rate, decay))
    patch = encode_frame(state.error, PATCH_CODEC)
    apply_patch(state.error, patch, PATCH_CODEC)
    apply_patch(weights, patch, PATCH_CODEC)
    return patch


def _zeros_like(weights: Weights) -> Weights:
    return {name: torch.zeros_like(tensor) for name, tensor in weights.items()}
