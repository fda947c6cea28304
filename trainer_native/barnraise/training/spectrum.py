"""This module finds a Gram matrix's spectrum, and sets a matrix's singular values to their mean."""

from contextlib import suppress

import torch
from torch import Tensor

_WIDEST_FOR_EIGENVALUES = 4_096
_SMALLEST_SQUARE = 1e-7  # Over the largest. Below it, float32 gives only noise.
_RIDGE = 1e-6  # Over the largest entry.
_FAST_STEPS = [(3.4445, -4.7750, 2.0315)] * 5  # Muon's: they bring values to between 0.7 and 1.2.
_CONVERGING_STEPS = [(1.875, -1.25, 0.375)] * 2


def decompose_gram(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues, none below zero, and the eigenvectors as columns. This never raises.

    In float32, `eigh` often raises or gives NaN on a matrix that has many rows of zeros, as that of
    an embedding table has. A ridge cures that, and moves no eigenvector. If a solver fails all the
    same, float64 is tried, and at last the diagonal stands for the whole.
    """
    identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    if (peak := gram.max()) > 0:
        ridged = (gram / peak).add_(identity, alpha=_RIDGE)
        for precision in (gram.dtype, torch.float64):
            with suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
                values, axes = torch.linalg.eigh(ridged.to(precision))  # [k], [k, k]
                if values.isfinite().all() and axes.isfinite().all():
                    return (values - _RIDGE).clamp(min=0).to(gram) * peak, axes.to(gram)
    return gram.diagonal(), identity


def flatten_spectrum(matrix: Tensor) -> Tensor:
    wide = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T  # [k, n]
    if not (peak := wide.abs().max()):
        return matrix
    # A processor is quicker at the eigenvalues, and a GPU at the products.
    exact = matrix.device.type == "cpu" and len(wide) <= _WIDEST_FOR_EIGENVALUES
    polar = (polar_by_eigenvalues if exact else polar_by_newton_schulz)(wide / peak)
    flattened = polar.mul_((polar * wide).sum() / len(wide))  # That sum is the singular values'.
    return flattened if wide is matrix else flattened.T


def polar_by_eigenvalues(wide: Tensor) -> Tensor:
    """Return the polar factor U V' of the matrix W = U S V', computed as (W W')^(-1/2) W."""
    squares, axes = decompose_gram(wide @ wide.T)  # [k], [k, k]
    inverse_roots = squares.clamp(min=_SMALLEST_SQUARE * squares.max()).rsqrt()
    polar: Tensor = (axes * inverse_roots) @ axes.T @ wide
    return polar


def polar_by_newton_schulz(wide: Tensor) -> Tensor:
    """Return the matrix's polar factor, by Newton-Schulz iteration.

    Each step maps every singular value s to a s + b s³ + c s⁵, which draws it towards one.
    """
    polar: Tensor = wide / (wide @ wide.T).norm().sqrt()  # No singular value is now above one.
    for a, b, c in _FAST_STEPS + _CONVERGING_STEPS:
        gram = polar @ polar.T
        polar = a * polar + (b * gram + c * gram @ gram) @ polar
    return polar
