"""This module rebuilds a copied history's versions, and checks each against its hash in the log."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from safetensors import SafetensorError

from barnraise.models.export import Merged
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import Weights, apply_patch, save_weights, weights_hash
from barnraise.protocol.blueprint import Blueprint
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.log import Entry


def retrace(
    entries: Sequence[Entry], checkpoints: Mapping[int, Path], patches: Mapping[int, Path]
) -> Weights:
    """Rebuild and check the versions, and return the newest one's weights.

    The versions after a dropped patch are skipped, up to the next checkpoint.
    """
    weights: Weights = {}
    for entry in entries:
        if weights and entry.number in patches:
            apply_patch(weights, patches[entry.number])
            _require_hash(weights, entry, "patch")
        else:
            weights = {}
        if entry.number in checkpoints:
            weights.clear()
            try:
                weights.update(TensorFile(checkpoints[entry.number]))
            except SafetensorError:
                weights.clear()
            _require_hash(weights, entry, "checkpoint")
    if not weights:
        reason = f"No checkpoint and patches in the copy lead to version {entries[-1].number}."
        raise RefusedError(Code.BAD_DATA, reason)
    return weights


def save_whole(blueprint: Blueprint, base: Path | None, trained: Weights, target: Path) -> None:
    """Save the trained weights together with the base, with any adapter merged in."""
    save_weights(trained, draft := target.with_name(f"{target.name}.part"))
    if not base:
        draft.replace(target)
        return
    merged = Merged(blueprint, TensorFile(base), TensorFile(draft))
    save_weights(merged, target, merged.shapes)
    draft.unlink()


def _require_hash(weights: Weights, entry: Entry, kind: str) -> None:
    if weights_hash(weights) != entry.hash:
        reason = f"The {kind} of version {entry.number} does not give the weights in the log."
        raise RefusedError(Code.BAD_DATA, reason)
