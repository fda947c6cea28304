"""A packet is a header of JSON and a body of bytes, after their lengths.

Links and stages both use packets.
"""

import struct
from collections.abc import Callable

from pydantic import BaseModel

from barnraise.protocol.peers import MAX_HEADER_BYTES

LENGTHS = struct.Struct("<II")


class BadPacketError(ConnectionError):
    """A packet broke the protocol, so its sender is not to be listened to again."""


def pack(header: BaseModel, body: bytes = b"") -> bytes:
    text = header.model_dump_json().encode()
    return b"".join([LENGTHS.pack(len(text), len(body)), text, body])


def lengths_in(prefix: bytes, most_body_bytes: int) -> tuple[int, int]:
    header_bytes, body_bytes = LENGTHS.unpack(prefix)
    if header_bytes > MAX_HEADER_BYTES or body_bytes > most_body_bytes:
        raise BadPacketError("A packet is too large.")
    return header_bytes, body_bytes


def read_packet(read: Callable[[int], bytes], most_body_bytes: int) -> tuple[bytes, bytes] | None:
    """Return the next packet's header and body.

    The result is None at the end of the stream, even if that cuts a packet short.
    """
    if len(prefix := read(LENGTHS.size)) < LENGTHS.size:
        return None
    lengths = lengths_in(prefix, most_body_bytes)
    header, body = map(read, lengths)
    return (header, body) if (len(header), len(body)) == lengths else None
