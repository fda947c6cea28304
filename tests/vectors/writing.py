"""Writes the vectors that both languages' tests read. `make vectors` runs it.

Bytes are in base64. frames.json is not written here: its examples follow the docs, not the code.
"""

import base64
import json
import math
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from barnraise.codecs import packing, tiles
from barnraise.codecs.frame import Frame, FrameWriter, encode_frame, shapes_of
from barnraise.data.shards import FIRST, MUTED, read_ranges, row_order, write_shard
from barnraise.models.weights import save_weights, weights_hash
from barnraise.protocol.codecs import USUAL, Codec
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.work import DataRange
from tests.fuzz.frames import HEADER_BYTES, with_true_checksums

FOLDER = Path(__file__).parent
# JavaScript puts "9" before "10" among an object's keys, and sorts the last two the other way.
SHAPES = {
    "10": (1,),
    "9": (2, 3, 5),
    "__proto__": (301,),
    "edges": (12,),
    "zeros": (2, 2),
    "\uffe5 wide": (2, 67),
    "\U0001f33e tall": (65, 3),
}
DENORMAL = 1e-41
# The last three lie halfway between two bfloat16s.
EDGES = [0.0, -0.0, 0.0, -0.0, DENORMAL, -DENORMAL, 1e-45, 2e-38, -3.0, 257.0, 259.0, -257.0]
CODECS = [
    *(Codec(name="rounded", bits=bits) for bits in (0.5, 1, 2, 3.3, 8)),
    *(Codec(name="uniform", bits=bits) for bits in range(1, 9)),
    *(Codec(name="dense", bits=bits) for bits in (16, 32)),
    *(Codec(name=name, bits=bits) for name in ("top_k", "dct_top_k") for bits in (0.25, 3)),
]


def text(content):
    return base64.b64encode(content).decode()


def written(write):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "file"))
        return Path(folder, "file").read_bytes()


def file_of(tensors):
    return text(written(lambda path: save_weights(tensors, path)))


def tensors_from(seed, scale, edges):
    draws = torch.Generator().manual_seed(seed)
    tensors = {name: scale * torch.randn(shape, generator=draws) for name, shape in SHAPES.items()}
    return tensors | {"edges": torch.tensor(edges), "zeros": torch.tensor([[0.0, -0.0]] * 2)}


def frame_around(payloads, codec, shapes):
    header = FrameWriter(shapes, USUAL[codec]).finish()[:HEADER_BYTES]
    entries = (payloads.get(name, b"") for name in sorted(shapes))
    return with_true_checksums(
        header + b"".join(struct.pack("<II", len(p), 0) + p for p in entries)
    )


def deflated(content):
    return packing.deflate(content, zlib.Z_DEFAULT_STRATEGY)


def halves(*values):
    return packing.pack_halves(torch.tensor(values))


def rounded(largest, spacing, content):
    return struct.pack("<Bf", largest, spacing) + deflated(content)


def unusual_frames(update):
    """What a decoder must take, though an encoder of whole updates never writes it."""
    yield "no tensors", frame_around({}, "rounded", SHAPES)
    yield "two tensors", encode_frame({n: update[n] for n in ("9", "edges")}, CODECS[2], SHAPES)
    for largest, share, spacing in [(2, 3, -0.1), (7, 2, DENORMAL), (127, 1, 1 / 3)]:
        content = bytes((255 - place) % 256 for place in range(math.ceil(301 / share)))
        payloads = {"__proto__": rounded(largest, spacing, content)}
        yield f"spare numbers up to {largest}", frame_around(payloads, "rounded", SHAPES)
    payloads = {"edges": b"\x04" + halves(-1e-39) + bytes(range(0, 256, 43))}
    yield "a denormal spacing", frame_around(payloads, "uniform", SHAPES)
    mask = tiles.pack_mask(torch.ones(2 * 2 * 64, dtype=torch.bool))
    payloads = {"\uffe5 wide": mask + halves(0.0, 1e-39) + bytes(range(64))}
    yield "marks past the edge", frame_around(payloads, "top_k", SHAPES)


def patches():
    weights, update = tensors_from(1, 1, [-0.0, *EDGES[:-1]]), tensors_from(2, 1e-3, EDGES)

    def case(name, frame, codec=None):
        reader = Frame(frame, shapes_of(weights))
        decoded = dict(reader)
        known = {"name": name, "codec": codec, "frame": text(frame)}
        if reader.codec == "dct_top_k":
            return known | {"near": file_of(decoded)}
        hashes = {
            "decoded": decoded,
            "subtracted": weights | {name: weights[name] - step for name, step in decoded.items()},
            "added": weights | {name: weights[name] + step for name, step in decoded.items()},
        }
        return known | {"hashes": {key: weights_hash(value) for key, value in hashes.items()}}

    return {
        "weights": file_of(weights),
        "hash": weights_hash(weights),
        "update": file_of(update),
        "frames": [
            *(case(str(codec), encode_frame(update, codec), dict(codec)) for codec in CODECS),
            *(case(name, frame) for name, frame in unusual_frames(update)),
        ],
    }


def damaged_frames():
    shapes = {"w": (3, 5)}
    codes, mask = rounded(2, 1, bytes(5)), deflated(b"\x1f\x00")  # The mask marks five places.
    payloads = {
        ("rounded", "only a head"): codes[:5],
        ("rounded", "an unknown range"): rounded(3, 1, bytes(5)),
        ("rounded", "too few codes"): rounded(2, 1, bytes(4)),
        ("rounded", "too many codes"): rounded(2, 1, bytes(6)),
        ("rounded", "a flood of codes"): rounded(2, 1, bytes(40_000)),
        ("rounded", "a stream with no end"): codes[:5] + b"\x00\x05\x00\xfa\xff" + bytes(5),
        ("rounded", "a stream cut short"): codes[:-1],
        ("rounded", "no stream"): codes[:5] + b"\xff\xff",
        ("rounded", "a stream in zlib's wrapper"): codes[:5] + zlib.compress(bytes(5)),
        ("rounded", "a byte to spare"): codes + b"\0",
        ("rounded", "too many empty blocks"): codes[:5] + b"\0\0\0\xff\xff" * 20 + codes[5:],
        ("uniform", "no bits"): b"\x00" + halves(1.0),
        ("uniform", "nine bits"): b"\x09" + halves(1.0) + bytes(15),
        ("uniform", "half a spacing"): b"\x01\x00",
        ("uniform", "too few codes"): b"\x03" + halves(1.0) + bytes(5),
        ("uniform", "too many codes"): b"\x03" + halves(1.0) + bytes(7),
        ("dense", "neither width"): bytes(45),
        ("dense", "too many values"): bytes(64),
        ("top_k", "a short mask"): deflated(b"\x1f") + halves(1.0, 2.0) + bytes(2),
        ("top_k", "one magnitude"): mask + halves(1.0),
        ("top_k", "too few codes"): mask + halves(1.0, 2.0) + bytes(1),
        ("top_k", "too many codes"): mask + halves(1.0, 2.0) + bytes(3),
        ("dct_top_k", "a long mask"): deflated(b"\x1f\x00\x00") + bytes(10),
        ("dct_top_k", "too few coefficients"): mask + bytes(8),
        ("dct_top_k", "too many coefficients"): mask + bytes(12),
    }
    sound = frame_around({"w": codes}, "rounded", shapes)
    frames = {
        "nothing": b"",
        "another magic": b"BRNG" + sound[4:],
        "another format": sound[:5] + b"\x01" + sound[6:],
        "an unknown codec": with_true_checksums(sound[:6] + b"\x06" + sound[7:]),
        "other shapes": frame_around({"w": codes}, "rounded", {"w": (5, 3)}),
        "a wrong checksum": sound[:-1] + bytes([sound[-1] ^ 0x80]),
        "a wrong checksum of nothing": sound[:HEADER_BYTES] + bytes(8),
        "a length of 4 GB": sound[:HEADER_BYTES] + b"\xff" * 4 + sound[HEADER_BYTES + 4 :],
        "an early end": sound[:-1],
        "a late end": sound + b"\0",
    }
    for (codec, fault), payload in payloads.items():
        frames[f"{codec} with {fault}"] = frame_around({"w": payload}, codec, shapes)
    return {"shape": shapes["w"], "frames": {name: text(frame) for name, frame in frames.items()}}


def damaged_files():
    def file(header, data_bytes):
        header = header if isinstance(header, bytes) else json.dumps(header).encode()
        return struct.pack("<Q", len(header)) + header + bytes(data_bytes)

    def entry(**changes):
        return {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes

    files = {
        "half a length": bytes(4),
        "a header past the end": struct.pack("<Q", 2**63) + b"{}",
        "no JSON": file(b"{", 0),
        "no UTF-8": file(json.dumps({"w": entry()}).encode().replace(b"w", b"\xff"), 8),
        "a list": file([], 0),
        "no description": file({"w": None}, 0),
        "an unknown type": file({"w": entry(dtype="F31")}, 8),
        "negative sides": file({"w": entry(shape=[-1, -2])}, 8),
        "a fractional side": file({"w": entry(shape=[0.5, 4])}, 8),
        "a vast shape": file({"w": entry(shape=[2**40], data_offsets=[0, 2**42])}, 8),
        "the wrong length": file({"w": entry(shape=[3])}, 8),
        "one offset": file({"w": entry(data_offsets=[8])}, 8),
        "a gap": file({"w": entry(data_offsets=[4, 12])}, 12),
        "an overlap": file({"v": entry(), "w": entry()}, 8),
        "an early end": file({"w": entry()}, 7),
        "a late end": file({"w": entry()}, 9),
    }
    return {name: text(content) for name, content in files.items()}


def shards():
    draws = np.random.default_rng(3)

    def tokens(vocabulary, marks):
        rows = draws.integers(vocabulary, size=(11, 7)) | draws.choice(marks, size=(11, 7))
        return written(lambda path: write_shard(path, rows))

    pictures = draws.integers(256, size=(11, 14), dtype=np.uint8)
    every_mark = [0, FIRST, MUTED, FIRST | MUTED]
    files = {
        "u8": tokens(2**8, [0]),
        "u16": tokens(2**16, every_mark),
        "u32": tokens(2**29, [MUTED] * 12 + every_mark),  # Its marks reach over whole rows.
        "pictures": written(lambda path: write_shard(path, pictures)),
        "narrow": safetensors.numpy.save({"pictures": np.ascontiguousarray(pictures[:, :5])}),
    }
    blobs = {name: blob_of(file) for name, file in files.items()}

    def ranges_of(parts):
        return [DataRange(shard=blobs[n], seed=s, first=f, count=c) for n, s, f, c in parts]

    def lease(*parts):
        with tempfile.TemporaryDirectory() as folder:
            for name, file in files.items():
                Path(folder, blobs[name].hash).write_bytes(file)
            rows = read_ranges(ranges_of(parts), Path(folder).joinpath)
        ranges = [part.model_dump() for part in ranges_of(parts)]
        return {"ranges": ranges, "pictures": rows.dtype == np.uint8, "rows": rows.tolist()}

    refused = [[("u8", 0, 9, 3)], [("pictures", 0, 0, 1), ("narrow", 0, 0, 1)], []]
    return {
        "files": {blobs[name].hash: text(file) for name, file in files.items()},
        "leases": [
            *(lease((name, 2**32 - 1, 0, 11)) for name in ("u8", "u16", "u32", "pictures")),
            lease(("u16", 7, 9, 2), ("u8", 0, 0, 0), ("u32", 2**31, 4, 3), ("u16", 8, 0, 1)),
        ],
        "refused": [[part.model_dump() for part in ranges_of(parts)] for parts in refused],
        "orders": [
            {"rows": rows, "seed": seed, "order": row_order(rows, seed).tolist()}
            for rows, seed in [(0, 0), (1, 1), (33, 0), (33, 2**31), (100, 2**32 - 1)]
        ],
    }


def lines_of(vectors):
    """A line for each case, so that a diff shows which of them changed."""

    def member(value):
        if isinstance(value, dict):
            cases = (f"{json.dumps(key)}: {json.dumps(case)}" for key, case in value.items())
            return "{\n    " + ",\n    ".join(cases) + "\n  }"
        if isinstance(value, list):
            return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f'  "{key}": {member(v)}' for key, v in vectors.items()) + "\n}\n"


if __name__ == "__main__":
    (FOLDER / "patches.json").write_text(lines_of(patches()))
    (FOLDER / "damaged.json").write_text(lines_of(damaged_frames() | {"files": damaged_files()}))
    (FOLDER / "shards.json").write_text(lines_of(shards()))
