"""Each codec's round trip, error and size, on tensors of any shape, scale and distribution."""

import math
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from barnraise.codecs import packing
from barnraise.codecs.frame import Frame, encode_frame, max_frame_bytes
from barnraise.codecs.rounded import error_bound
from barnraise.protocol.codecs import USUAL, Codec

seeded = settings(derandomize=True, deadline=None, max_examples=40)
KINDS = {
    "normal": lambda noise: noise,
    "heavy tails": lambda noise: noise**3,
    "one size": torch.sign,
    "mostly zeros": lambda noise: noise * (noise.abs() >= 0.9 * noise.abs().max()),
}


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@st.composite
def tensors(draw, kinds=tuple(KINDS)):
    shape = draw(st.lists(st.integers(1, 150), min_size=1, max_size=2))
    values = KINDS[draw(st.sampled_from(kinds))](noise(*shape, seed=draw(st.integers(0, 99))))
    return values * 10.0 ** draw(st.integers(-12, 6))


def round_trip(values, name, bits):
    """The decoded values, and the bits that each took."""
    frame, shapes = encode_frame({"w": values}, Codec(name=name, bits=bits)), {"w": values.shape}
    assert len(frame) <= max_frame_bytes(shapes, name)
    return Frame(frame, shapes)["w"], 8 * len(frame) / values.numel()


def error_of(values, name, bits):
    decoded, _ = round_trip(values, name, bits)
    return ((decoded - values).double().norm() / values.double().norm()).item()


@seeded
@given(tensors())
def test_dense_is_exact_in_32_bits_and_rounds_to_16(values):
    assert torch.equal(round_trip(values, "dense", 32)[0], values)
    assert torch.equal(round_trip(values, "dense", 16)[0], values.bfloat16().float())


@pytest.mark.parametrize("bits", range(1, 9))
@seeded
@given(tensors(["normal", "one size"]))
def test_uniform_halves_its_error_with_each_bit(bits, values):
    assert error_of(values, "uniform", bits) < 0.01 + 2.2 / 2**bits


@seeded
@given(tensors(), st.integers(1, 8))
def test_uniform_is_never_worse_than_sending_nothing(values, bits):
    assert error_of(values, "uniform", bits) < 1


@settings(seeded, max_examples=300)
@given(tensors(), st.floats(0.5, 8))
def test_rounded_keeps_its_bound_on_any_distribution(values, bits):
    finest = values.abs().max() / 254 * math.sqrt(values.numel()) / values.double().norm()
    assert error_of(values, "rounded", bits) <= 1.001 * max(math.sqrt(error_bound(bits)), finest)


@pytest.mark.parametrize("bits", [0.5, 1, 1.5, 2, 3, 4, 6])
def test_rounded_takes_the_bits_that_it_is_given_or_fewer(bits):
    values = noise(500, 500)
    assert round_trip(values, "rounded", bits)[1] == pytest.approx(bits, abs=0.1)
    assert round_trip(values * (noise(500, 1) > 1), "rounded", bits)[1] < bits + 0.15


def test_entropy_coding_pays():
    values = noise(500, 500)
    assert error_of(values, "rounded", 2) < 0.9 * error_of(values, "uniform", 2)


@seeded
@given(tensors(["normal", "heavy tails"]), st.sampled_from([0.25, 1, 4]))
def test_top_k_keeps_the_largest_of_each_tile_with_their_signs(values, bits):
    decoded = round_trip(values, "top_k", bits)[0].reshape(-1, values.shape[-1])
    matrix = values.reshape(decoded.shape)
    keep = max(round(bits / 8 * min(len(matrix), 64) * min(matrix.shape[1], 64)), 1)
    for top in range(0, matrix.shape[0], 64):
        for left in range(0, matrix.shape[1], 64):
            tile, sent = (m[top : top + 64, left : left + 64].flatten() for m in (matrix, decoded))
            assert set(sent.nonzero()[:, 0].tolist()) == set(tile.abs().argsort()[-keep:].tolist())
            assert (tile * sent >= 0).all()
    assert error_of(values, "top_k", bits) < 1


def test_top_k_sends_the_means_of_the_small_and_the_large():
    values = torch.tensor([1.0, -3.0, 0.1, 0.2, 8.0, -12.0, 0.3, 0.4])
    assert round_trip(values, "top_k", 4)[0].tolist() == [2, -2, 0, 0, 10, -10, 0, 0]


def test_dct_top_k_recovers_a_sum_of_few_cosines():
    wave = np.cos(np.pi * np.outer(np.arange(64), np.arange(64) + 0.5) / 64)
    tile = sum(size * np.outer(wave[3 * size], wave[size]) for size in range(1, 20))
    assert error_of(torch.tensor(np.tile(tile, (2, 3))).float(), "dct_top_k", 0.1875) < 0.004


@seeded
@given(tensors(), st.sampled_from([0.1875, 4]))
def test_dct_top_k_keeps_at_least_its_share_of_the_energy(values, bits):
    assert error_of(values, "dct_top_k", bits) ** 2 < 1 - bits / 24 / 2


@pytest.mark.parametrize("codec", USUAL.values(), ids=USUAL)
def test_each_codec_comes_near_its_bits_keeps_zeros_and_does_not_hide_a_nan(codec):
    assert round_trip(noise(512, 512), codec.name, codec.bits)[1] == pytest.approx(codec.bits, 0.25)
    assert not round_trip(torch.zeros(10, 100), codec.name, codec.bits)[0].any()
    broken = noise(10, 100)
    broken[3, 4] = torch.nan
    assert not round_trip(broken, codec.name, codec.bits)[0].isfinite().all()


@pytest.mark.parametrize("size", [0, 2**18, 2**18 + 1, 3 * 2**18])
@pytest.mark.parametrize("values", [5, 256])
def test_deflating_in_pieces_gives_one_stream_on_any_number_of_threads(size, values, monkeypatch):
    content, streams = torch.randint(values, (size,), dtype=torch.uint8).numpy().tobytes(), set()
    for threads in (1, 4):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=threads: count)
        streams.add(packing.deflate(content, zlib.Z_HUFFMAN_ONLY))
    [stream] = streams
    assert packing.inflate(stream + b"next", size) == (content, b"next")
    assert len(stream) <= packing.max_deflated_bytes(size)
