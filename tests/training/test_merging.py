import numpy as np
import pytest
import torch

from barnraise.codecs.frame import decode_frame, encode_frame, shapes_of
from barnraise.models.weights import apply_patch, weights_hash
from barnraise.protocol.methods import PATCH_CODEC, UPDATE_CODEC
from barnraise.protocol.recipe import MethodSection
from barnraise.training.merging import MergeState, merge
from barnraise.training.methods.default import outer_settings

SETTINGS = MethodSection(outer_rate=1.5, outer_momentum=0.7)


def tensors(seed):
    draws = torch.Generator().manual_seed(seed)
    return {name: torch.randn(20, 12, generator=draws) for name in ("hidden", "embedding")}


def flattened(matrix):
    """M (M'M)^(-1/2) times the mean singular value, by eigenvalues and not by an SVD."""
    squares, axes = np.linalg.eigh(matrix.T @ matrix)
    return np.sqrt(squares).mean() * matrix @ axes @ np.diag(squares**-0.5) @ axes.T


def test_rounds_follow_the_methods_equations_and_replicas_keep_the_same_bits():
    weights, replica = tensors(0), tensors(0)
    state, shares = MergeState.zero(weights), (0.75, 0.25)
    ideal = {name: tensor.double().numpy() for name, tensor in weights.items()}
    momentum = dict.fromkeys(weights, 0.0)
    for number in range(1, 30):
        frames = [encode_frame(tensors(2 * number + n), UPDATE_CODEC) for n in (0, 1)]
        patch = merge(weights, state, zip(frames, shares, strict=True), ["hidden"], SETTINGS)
        state = MergeState.from_tensors(state.to_tensors())
        apply_patch(replica, patch, PATCH_CODEC)
        assert weights_hash(replica) == weights_hash(weights)

        updates = [dict(decode_frame(frame, shapes_of(weights), UPDATE_CODEC)) for frame in frames]
        for name in weights:
            mean = sum(s * u[name].double().numpy() for s, u in zip(shares, updates, strict=True))
            direction = flattened(mean) if name == "hidden" else mean
            momentum[name] = 0.7 * momentum[name] + direction
            step = 1.5 * (direction + 0.7 * momentum[name])
            ideal[name] -= step
            # Rounding loses nothing: what it keeps back is carried, and does not pile up.
            np.testing.assert_allclose(weights[name] - state.error[name], ideal[name], atol=1e-3)
            assert state.error[name].norm() < 0.3 * np.linalg.norm(step)


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ([1], (1, 0.5)),
        ([0.99, 0.01], (1, 0.5)),
        ([1 / 4] * 4, (1.5, 0.7)),
        ([1 / 32] * 32, (2, 0.7)),
    ],
)
def test_more_updates_get_a_longer_outer_step(shares, expected):
    assert outer_settings(shares, MethodSection()) == pytest.approx(expected, abs=0.02)
