"""Any bytes are refused, or decode to the run's shapes. Nothing else may happen."""

import struct
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import torch

SHAPES = {"bias": (5,), "matrix": (9, 70)}
HEADER_BYTES = 23
WIRE_ID_AT = 6


def seeds():
    from barnraise.codecs.frame import encode_frame
    from barnraise.protocol.codecs import USUAL, Codec

    draws = torch.Generator().manual_seed(0)
    tensors = {name: torch.randn(shape, generator=draws) for name, shape in SHAPES.items()}
    others = [("rounded", 1), ("rounded", 6), ("uniform", 3), ("dense", 16)]
    codecs = [*USUAL.values(), *(Codec(name=name, bits=bits) for name, bits in others)]
    return [encode_frame(tensors, codec) for codec in codecs]


def with_true_checksums(frame):
    """As a cheat would send it. Otherwise no damage would get as far as a decoder."""
    frame, position = bytearray(frame), HEADER_BYTES
    while position + 8 <= len(frame):
        (length,) = struct.unpack_from("<I", frame, position)
        payload = frame[position + 8 : position + 8 + length]
        struct.pack_into("<I", frame, position + 4, zlib.crc32(payload, frame[WIRE_ID_AT]))
        position += 8 + length
    return bytes(frame)


def try_frame(content):
    from barnraise.codecs.frame import Frame
    from barnraise.protocol.errors import RefusedError

    for frame in (content, with_true_checksums(content)):
        with suppress(RefusedError):
            for name, tensor in Frame(frame, SHAPES).items():
                assert (tensor.shape, tensor.dtype) == (SHAPES[name], torch.float32)


if __name__ == "__main__":
    import atheris

    torch.set_num_threads(1)
    corpus = Path(".bench/fuzz-frames")
    corpus.mkdir(parents=True, exist_ok=True)
    # The package is first imported here, so that the fuzzer sees which of its branches run.
    with atheris.instrument_imports(include=["barnraise"]):
        for number, seed in enumerate(seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup([*sys.argv, str(corpus), f"-artifact_prefix={corpus}-"], try_frame)
    atheris.Fuzz()
