"""The binary frame that carries an update or a patch. docs/protocol.md gives its bytes."""

import hashlib
import math
import struct
from collections.abc import Iterator, Mapping
from typing import Protocol

from torch import Tensor

from barnraise.codecs import two_level, uniform
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.work import Codec

Shapes = Mapping[str, tuple[int, ...]]


class _Encoding(Protocol):
    def size(self, count: int, codec: Codec) -> int: ...
    def encode(self, values: Tensor, codec: Codec) -> bytes: ...
    def decode(self, payload: memoryview, count: int, codec: Codec) -> Tensor: ...


_ENCODINGS: dict[str, tuple[int, _Encoding]] = {
    "two_level": (1, two_level),
    "uniform": (2, uniform),
}
_MAGIC = b"BRNF"
_FORMAT = 1
_HEADER = struct.Struct("<4sHBBI16s")  # magic, format, wire id, bits, block, digest of the shapes
_DIGEST_BYTES = 16


def shapes_of(tensors: Mapping[str, Tensor]) -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def frame_size(shapes: Shapes, codec: Codec) -> int:
    encoding = _ENCODINGS[codec.name][1]
    return _HEADER.size + sum(encoding.size(math.prod(shape), codec) for shape in shapes.values())


def encode_frame(tensors: Mapping[str, Tensor], codec: Codec) -> bytes:
    encoding = _ENCODINGS[codec.name][1]
    payloads = (encoding.encode(tensors[name], codec) for name in sorted(tensors))
    return b"".join([_header(shapes_of(tensors), codec), *payloads])


def decode_frame(frame: bytes, shapes: Shapes, codec: Codec) -> Iterator[tuple[str, Tensor]]:
    """Each tensor in turn. Every size comes from `shapes` and `codec`, and none from the frame."""
    _check(frame, shapes, codec)
    encoding = _ENCODINGS[codec.name][1]
    start = _HEADER.size
    for name in sorted(shapes):
        count = math.prod(shapes[name])
        end = start + encoding.size(count, codec)
        yield name, encoding.decode(memoryview(frame)[start:end], count, codec).view(shapes[name])
        start = end


def _header(shapes: Shapes, codec: Codec) -> bytes:
    listing = "".join(f"{name} {'x'.join(map(str, shapes[name]))}\n" for name in sorted(shapes))
    digest = hashlib.sha256(listing.encode()).digest()[:_DIGEST_BYTES]
    return _HEADER.pack(_MAGIC, _FORMAT, _ENCODINGS[codec.name][0], codec.bits, codec.block, digest)


def _check(frame: bytes, shapes: Shapes, codec: Codec) -> None:
    header, size = _header(shapes, codec), frame_size(shapes, codec)
    if len(frame) >= _HEADER.size:
        if not frame.startswith(header[:-_DIGEST_BYTES]):
            raise RefusedError(Code.MALFORMED, f"This is not a frame of the {codec.name} codec.")
        if not frame.startswith(header):
            raise RefusedError(
                Code.WRONG_SHAPE, "The tensors' names or shapes are not those of the run's model."
            )
    if len(frame) != size:
        code = Code.TRUNCATED if len(frame) < size else Code.TOO_LARGE
        raise RefusedError(code, f"The frame has {len(frame):,} bytes, and should have {size:,}.")
