"""The codecs share this module's narrow codes, 16-bit floats, entropy coding and length checks."""

import math
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from barnraise.protocol.errors import Code, RefusedError

HALF_BYTES = 2
_RAW_DEFLATE = -15
_PIECE_BYTES = 2**18


def require(sound: bool, what: str) -> None:
    if not sound:
        raise RefusedError(Code.MALFORMED, f"The frame is damaged: {what}.")


def code_bytes(values: int, bits: int) -> int:
    return math.ceil(values * bits / 8)


def pack_codes(codes: Tensor, bits: int) -> bytes:
    """Pack codes of `bits` bits each into one stream, which fills each byte from its lowest bit."""
    count = codes.numel()
    groups = torch.nn.functional.pad(codes.flatten().to(torch.uint8), (0, -count % 8)).view(-1, 8)
    packed = groups.new_zeros(len(groups), bits)  # 8 codes fill `bits` bytes
    for place in range(8):
        byte, shift = divmod(place * bits, 8)
        packed[:, byte] |= groups[:, place] << shift
        if shift + bits > 8:
            packed[:, byte + 1] |= groups[:, place] >> (8 - shift)
    return packed.cpu().numpy().tobytes()[: code_bytes(count, bits)]


def unpack_codes(payload: bytes, count: int, bits: int) -> Tensor:
    require(len(payload) == code_bytes(count, bits), "a tensor has too many or too few codes")
    # A word starts at each group of 8 codes. Words overlap, and the mask drops what is not theirs.
    words = np.ndarray(math.ceil(count / 8), "<u8", payload + bytes(8), strides=(bits,)).copy()
    codes = np.empty((len(words), 8), dtype=np.uint8)
    for place in range(8):
        codes[:, place] = words >> np.uint64(place * bits)
    codes &= 2**bits - 1
    return torch.from_numpy(codes.reshape(-1)[:count])


def pack_halves(values: Tensor) -> bytes:
    """Pack values as bfloat16, which has float32's range.

    Updates late in a run would underflow in float16.
    """
    return values.to(torch.bfloat16).view(torch.int16).cpu().numpy().astype("<i2").tobytes()


def unpack_halves(payload: bytes, count: int) -> Tensor:
    require(len(payload) == HALF_BYTES * count, "a tensor has too many or too few numbers")
    upper_halves = np.frombuffer(payload, dtype="<u2").astype(np.uint32)
    return torch.from_numpy((upper_halves << 16).view(np.float32))


def deflate(content: bytes, strategy: int) -> bytes:
    """Compress bytes with DEFLATE, an entropy coder that every browser can decode.

    Pieces that are coded apart, and each flushed to a whole byte, join into one stream. So threads
    share the work, and their number does not change the result.
    """

    def code(first: int) -> bytes:
        coder, end = (
            zlib.compressobj(wbits=_RAW_DEFLATE, memLevel=9, strategy=strategy),
            first + _PIECE_BYTES,
        )
        ending = zlib.Z_SYNC_FLUSH if end < len(content) else zlib.Z_FINISH
        return coder.compress(memoryview(content)[first:end]) + coder.flush(ending)

    if len(content) <= _PIECE_BYTES:
        return code(0)
    with ThreadPoolExecutor(torch.get_num_threads()) as coders:
        return b"".join(coders.map(code, range(0, len(content), _PIECE_BYTES)))


def max_deflated_bytes(size: int) -> int:
    return size + size // 1_000 + 64


def inflate(payload: bytes, size: int) -> tuple[bytes, bytes]:
    """Inflate a payload's first stream, which must hold `size` bytes.

    Return those bytes, and whatever follows the stream.
    """
    coder = zlib.decompressobj(_RAW_DEFLATE)
    try:
        content = coder.decompress(payload, size + 1)
    except zlib.error:
        content = b""
    require(coder.eof and len(content) == size, "a tensor's codes do not inflate to its size")
    return content, coder.unused_data
