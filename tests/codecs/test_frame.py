"""The frame: what it holds, and what it refuses."""

import json
import struct
import tracemalloc
import zlib
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from barnraise.codecs import packing
from barnraise.codecs.frame import Frame, FrameWriter
from barnraise.protocol.codecs import ROUNDED, USUAL
from barnraise.protocol.errors import RefusedError
from tests.fuzz import frames as fuzz

SEEDS = fuzz.seeds()


def test_a_frame_can_leave_tensors_out():
    writer = FrameWriter(fuzz.SHAPES, ROUNDED)
    writer.add("matrix", torch.ones(9, 70))
    frame = Frame(writer.finish(), fuzz.SHAPES)
    assert (frame.codec, list(frame), "bias" in frame) == ("rounded", ["matrix"], False)
    assert torch.equal(frame["matrix"], writer.decoded("matrix"))


@pytest.mark.parametrize(
    "vector", json.loads((Path(__file__).parents[1] / "vectors/frames.json").read_text())
)
def test_decoding_matches_the_format_in_the_docs(vector):
    values = torch.tensor(vector["values"])
    frame = Frame(bytes.fromhex(vector["frame"]), {"w": tuple(values.shape)})
    assert frame.codec == vector["codec"]
    torch.testing.assert_close(frame["w"], values, rtol=0, atol=vector["tolerance"])


@pytest.mark.parametrize("frame", SEEDS, ids=range(len(SEEDS)))
def test_every_changed_byte_every_cut_and_any_addition_is_refused(frame):
    changed = (
        frame[:n] + bytes([frame[n] ^ 1 << n % 8]) + frame[n + 1 :] for n in range(len(frame))
    )
    for damaged in [*changed, *(frame[:n] for n in range(len(frame))), frame + b"\0"]:
        with pytest.raises(RefusedError):
            dict(Frame(damaged, fuzz.SHAPES))


@settings(derandomize=True, deadline=None, max_examples=1_000)
@given(st.sampled_from(SEEDS), st.data())
def test_damage_under_a_true_checksum_is_refused_or_decodes_to_the_runs_shapes(frame, data):
    start = data.draw(st.integers(0, 60) | st.integers(0, len(frame)))
    damage = data.draw(st.binary(min_size=1, max_size=8))
    fuzz.try_frame(frame[:start] + damage + frame[start + len(damage) :])


@pytest.mark.parametrize("codec", ["rounded", "top_k", "dct_top_k"])
def test_a_payload_that_inflates_a_thousandfold_is_refused_in_little_memory(codec):
    shapes = {"w": (1_000, 1_000)}
    bomb = packing.deflate(bytes(100_000_000), zlib.Z_RLE)
    payload = (struct.pack("<Bf", 127, 1) if codec == "rounded" else b"") + bomb
    header = FrameWriter(shapes, USUAL[codec]).finish()[: fuzz.HEADER_BYTES]
    frame = fuzz.with_true_checksums(header + struct.pack("<II", len(payload), 0) + payload)
    tracemalloc.start()
    with pytest.raises(RefusedError, match="do not inflate to its size"):
        dict(Frame(frame, shapes))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4_000_000
