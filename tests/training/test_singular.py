"""Merges and heals on updates of low rank, with rows of zeros, and of any size."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from barnraise.codecs.frame import Frame, encode_frame
from barnraise.models.tensor_files import TensorFile
from barnraise.protocol.codecs import USUAL
from barnraise.protocol.settings import OuterStep
from barnraise.training import scoring, spectrum
from barnraise.training.healing import PastMerge, write_influence

DENSE = USUAL["dense"]
UNREAD = {"learning_rate": 0, "updates": 2, "updates_before": 0, "devices": 2}
STEP = OuterStep(method="default", rate=1.5, momentum=0.7, flattening=0.8, codec=DENSE, **UNREAD)
SHAPES = st.tuples(*[st.sampled_from([1, 3, 64, 128, 256])] * 2)
SCALES = st.sampled_from([1e-40, 1e-23, 1e-12, 1e-3, 1e3])
EXAMPLES = settings(max_examples=60, deadline=None, derandomize=True)


@st.composite
def singular(draw, shape, scales=SCALES):
    """Like an embedding table's update, in which most tokens were never seen."""
    source = torch.Generator().manual_seed(draw(st.integers(0, 2**32)))
    rank, used = draw(st.sampled_from([1, 4, 200])), draw(st.sampled_from([0.5, 0.1, 0.9, 0, 1]))
    left, right = (torch.randn(side, rank, generator=source) for side in shape)
    rows = torch.rand(shape[0], 1, generator=source)
    return (left * (rows < used) * rows ** draw(st.integers(0, 6))) @ right.T * draw(scales)


def check_decomposition(gram):
    values, axes = spectrum.decompose_gram(gram)
    assert values.min() >= 0
    assert ((axes * values) @ axes.T - gram).norm() <= 1e-4 * gram.norm()
    torch.testing.assert_close(axes.T @ axes, torch.eye(len(gram)), atol=1e-4, rtol=0)


@EXAMPLES
@given(SHAPES.flatmap(lambda shape: singular(shape, st.sampled_from([1e-6, 1, 1e3]))))
def test_a_singular_gram_matrix_is_the_product_of_its_parts(update):
    check_decomposition(update @ update.T)


@EXAMPLES
@given(SHAPES.flatmap(singular))
def test_flattening_is_finite_and_makes_no_update_longer(update):
    flattened = spectrum.flatten_spectrum(update).double()
    assert flattened.norm() <= 1.05 * update.double().norm()


@EXAMPLES
@given(SHAPES.flatmap(lambda shape: singular(shape, st.just(1.0))).filter(torch.any))
def test_whitening_a_step_divides_by_its_damped_spectrum(step):
    step = step / step.abs().max()
    levels, axes = torch.linalg.eigh(step.double() @ step.double().T)
    expected = (axes / (levels / levels.mean() + 0.1)) @ axes.T @ step.double()
    assert (scoring._whiten(step @ step.T, step) - expected).norm() <= 1e-2 * expected.norm()


@EXAMPLES
@given(SHAPES.flatmap(lambda shape: st.lists(singular(shape), min_size=2, max_size=3)))
def test_a_heal_is_finite_whatever_the_updates(tmp_path_factory, updates):
    shapes = dict.fromkeys(("hidden", "table"), tuple(updates[0].shape))
    removed, *kept = (
        (Frame(encode_frame(dict.fromkeys(shapes, update), DENSE), shapes), 1 / len(updates))
        for update in updates
    )
    path = tmp_path_factory.getbasetemp() / "influence"
    write_influence([PastMerge(STEP, kept, [removed]), PastMerge(STEP)], shapes, {"hidden"}, path)
    assert all(tensor.isfinite().all() for tensor in TensorFile(path).values())


@pytest.mark.parametrize("raises", [True, False], ids=["raises", "gives NaN"])
def test_a_solver_that_fails_is_replaced(monkeypatch, raises):
    def solve(matrix, eigh=torch.linalg.eigh):
        if matrix.dtype not in failing:
            return eigh(matrix)
        if raises:
            raise torch.linalg.LinAlgError
        return [torch.nan * part for part in eigh(matrix)]

    monkeypatch.setattr(torch.linalg, "eigh", solve)
    update, failing = torch.randn(8, 3, generator=torch.Generator().manual_seed(0)), [torch.float32]
    check_decomposition(update @ update.T)
    failing.append(torch.float64)
    assert spectrum.flatten_spectrum(update).isfinite().all()
