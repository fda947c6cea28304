import json
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from barnraise.codecs.frame import decode_frame, encode_frame, frame_size, shapes_of
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.methods import PATCH_CODEC, UPDATE_CODEC
from barnraise.protocol.work import Codec

CODECS = [UPDATE_CODEC, *(Codec(name="uniform", bits=bits, block=64) for bits in range(1, 9))]
seeded = settings(derandomize=True, deadline=None, max_examples=30)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def round_trip(values, codec):
    frame = encode_frame({"w": values}, codec)
    assert len(frame) == frame_size({"w": values.shape}, codec)
    return dict(decode_frame(frame, {"w": tuple(values.shape)}, codec))["w"]


@pytest.mark.parametrize("codec", CODECS, ids=lambda codec: f"{codec.name}{codec.bits}")
@seeded
@given(count=st.integers(1, 9_000), power=st.integers(-12, 6), seed=st.integers(0, 99))
def test_the_error_is_bounded_at_any_length_and_scale(codec, count, power, seed):
    values = noise(count, seed=seed) * 10.0**power
    error = (round_trip(values, codec) - values).norm() / values.norm()
    assert error < 0.01 + 2.0 / 2**codec.bits


@pytest.mark.parametrize(("codec", "best"), [(UPDATE_CODEC, 0.343), (PATCH_CODEC, 0.194)])
def test_the_default_codecs_are_near_the_best_quantiser_for_normal_values(codec, best):
    values = noise(300, 300)
    assert (round_trip(values, codec) - values).norm() / values.norm() < 1.05 * best


@pytest.mark.parametrize("codec", [UPDATE_CODEC, PATCH_CODEC])
def test_zeros_stay_zeros(codec):
    assert not round_trip(torch.zeros(100), codec).any()


def test_two_level_keeps_signs_and_the_means_of_the_small_and_the_large():
    values = torch.tensor([1.0, -3.0, 8.0, -12.0])
    assert round_trip(values, UPDATE_CODEC).tolist() == [2.0, -2.0, 10.0, -10.0]


@pytest.mark.parametrize(
    "vector", json.loads((Path(__file__).parents[1] / "vectors/frames.json").read_text())
)
def test_decoding_matches_the_format_in_the_docs(vector):
    shapes = {"w": (len(vector["values"]),)}
    decoded = dict(decode_frame(bytes.fromhex(vector["frame"]), shapes, Codec(**vector["codec"])))
    assert decoded["w"].tolist() == vector["values"]


@seeded
@given(st.data())
def test_a_damaged_frame_is_refused_or_decodes_to_the_runs_shapes(data):
    tensors = {"a": noise(5, 7), "b": noise(3)}
    frame = bytearray(encode_frame(tensors, PATCH_CODEC))
    start = data.draw(st.integers(0, len(frame)))
    frame[start : start + data.draw(st.integers(0, 8))] = data.draw(st.binary(max_size=8))
    try:
        decoded = dict(decode_frame(bytes(frame), shapes_of(tensors), PATCH_CODEC))
    except RefusedError:
        return
    assert shapes_of(decoded) == shapes_of(tensors)
