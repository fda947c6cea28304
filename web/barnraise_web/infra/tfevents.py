"""This module writes scalars in TensorBoard's event format.

tensorboardX imports torch, which the processes that answer requests must not load, so the format is
written here. Other libraries that write it also import torch, or bring a server. Each event is a
protocol buffer framed with checksums, and needs only four kinds of field.
"""

import struct
from collections.abc import Mapping

import google_crc32c

_LARGEST_FLOAT = 3.4e38
_CHECKSUM_MASK = 0xA282EAD8
_VARINT, _DOUBLE, _SIZED, _FLOAT = 0, 1, 2, 5
# The field numbers of Event, Summary and Summary.Value.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY = 1, 2, 3, 5
_VALUE = 1
_TAG, _SIMPLE_VALUE = 1, 2


def opening(wall_seconds: float) -> bytes:
    """Return the event with which a file starts."""
    return _event(wall_seconds, _sized(_FILE_VERSION, b"brain.Event:2"))


def scalars(wall_seconds: float, step: int, values: Mapping[str, float]) -> bytes:
    """Return an event with one step's values, leaving out any that is too large for 32 bits."""
    summary = b"".join(
        _sized(
            _VALUE,
            _sized(_TAG, tag.encode()) + _key(_SIMPLE_VALUE, _FLOAT) + struct.pack("<f", value),
        )
        for tag, value in values.items()
        if abs(value) <= _LARGEST_FLOAT
    )
    return _event(wall_seconds, _key(_STEP, _VARINT) + _varint(step) + _sized(_SUMMARY, summary))


def _event(wall_seconds: float, fields: bytes) -> bytes:
    event = _key(_WALL_TIME, _DOUBLE) + struct.pack("<d", wall_seconds) + fields
    return _checked(struct.pack("<Q", len(event))) + _checked(event)


def _checked(content: bytes) -> bytes:
    checksum = google_crc32c.value(content)
    rotated = checksum >> 15 | checksum << 17
    return content + struct.pack("<I", (rotated + _CHECKSUM_MASK) & 0xFFFFFFFF)


def _sized(field: int, content: bytes) -> bytes:
    return _key(field, _SIZED) + _varint(len(content)) + content


def _key(field: int, kind: int) -> bytes:
    return _varint(field << 3 | kind)


def _varint(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])
